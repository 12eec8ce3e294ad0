"""Laws 8 and 9 for a model in a whole run: on files of every format, with dirty cells and close clusters."""

import gzip
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from stream_cluster.conformance.model_under_test import CLOSE_BLOB_SEPARATION, Law, ModelUnderTest
from stream_cluster.core.arrays import Ints
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.startup import open_runner
from stream_cluster.scenario import shapes, texts
from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.settings import Settings
from stream_cluster.snapshot.result import RecordCounts
from stream_cluster.validity.external import compute_ari
from stream_connectors.missing_values import MISSING_VALUES

RECORD_COUNT = 1200
"""More than the initial records, so that those of a sorted export are no fair sample."""
MAX_ARI_LOSS = 0.05
MIN_CLOSE_BLOB_ARI = 0.9
"""The best possible boundaries between three blobs that are 5 deviations apart give about 0.97."""
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".arrow", ".csv.gz")
LOG_SUFFIXES = (".log", ".log.gz", ".jsonl", ".csv", ".parquet")
STARTS = ("banner", "test record", "other format", "sorted")
UNLABELED = -2
_MARKER = "zebra"
"""A word in each record that is meant to be unusable."""


class LabeledRecords(NamedTuple):
    rows: list[dict[str, Any]]
    truth: Ints
    options: dict[str, Any]


class RunResult(NamedTuple):
    counts: RecordCounts
    labels: Ints
    rejections: list[dict[str, Any]]
    warnings: list[str]


def check_nothing_is_lost_silently(model_under_test: ModelUnderTest) -> None:
    """Law 8: a record with content is clustered, noise, or rejected whole. An unusable file is named."""
    records = _generate_records(model_under_test)
    rows = records.rows
    dirty_rows = model_under_test.rng.choice(RECORD_COUNT, 8, replace=False).tolist()
    for row, cell in zip(
        dirty_rows, ("NA", "?", "", f"{_MARKER}!", "...", "n/a", "#REF!", _MARKER), strict=True
    ):
        rows[row] = rows[row] | {list(rows[row])[-1]: cell}
    other_rows = [{"owner": f"{_MARKER} {n % 3}", "amount": n % 7} for n in range(40)]
    with _create_directory() as directory:
        paths = [
            _write_records(directory / f"a{_draw_suffix(model_under_test)}", rows),
            _write_records(directory / f"b{model_under_test.draw_choice(*TABLE_SUFFIXES)}", other_rows),
        ]
        result = _run_pipeline(model_under_test, paths, records.options)
    counts = result.counts
    assert counts.read == len(result.labels) == len(rows) + len(other_rows), "every record must be read once"
    assert counts.read == counts.clustered + counts.noise + counts.rejected + counts.skipped
    rejected_rows = {rejection["row"] for rejection in result.rejections}
    assert len(rejected_rows) == counts.rejected and all(r["cause"] for r in result.rejections)
    skipped_rows = set(np.flatnonzero(result.labels == UNLABELED).tolist()) - rejected_rows
    assert not (skipped_rows or counts.skipped), "a record with content in any column must not be skipped"
    for rejection in result.rejections:
        fields = [*rows, *other_rows][rejection["row"]]
        names = [name for name, value in fields.items() if value is not None and value not in MISSING_VALUES]
        assert all(name in rejection["text"] for name in names), (
            f"a reject must keep the whole record, got {rejection['text']!r}"
        )
    if len(rows) in rejected_rows:
        assert any(paths[1].name in warning for warning in result.warnings), "a rejected file must be named"


def check_start_does_not_decide_the_result(model_under_test: ModelUnderTest) -> None:
    """Law 9: a banner, a test record, a file of another format or sorting does not spoil the clusters."""
    records = _generate_records(model_under_test)
    suffix = _draw_suffix(model_under_test)
    order = np.arange(RECORD_COUNT)
    with _create_directory() as directory:
        path = _write_records(directory / f"b{suffix}", records.rows)
        expected_ari = compute_ari(
            records.truth, _run_pipeline(model_under_test, [path], records.options).labels
        )
        match start := STARTS[model_under_test.draw_integer(0, len(STARTS) - 1)]:
            case "banner":
                paths = [_write_records(directory / "a.log", [{"message": "Starting version 1.4"}]), path]
            case "test record":
                paths = [_write_records(directory / "a.jsonl", [{"test": 1}]), path]
            case "other format":
                other_rows = [{"host": "web", "load": n % 2} for n in range(30)]
                paths = [_write_records(directory / "a.csv", other_rows), path]
            case _:
                order = records.truth.argsort(kind="stable")
                paths = [_write_records(path, [records.rows[row] for row in order])]
        labels = _run_pipeline(model_under_test, paths, records.options).labels[-RECORD_COUNT:]
    assert (labels != UNLABELED).all(), f"after the start {start!r}, every record must be usable"
    ari = compute_ari(records.truth[order], labels)
    assert ari >= expected_ari - MAX_ARI_LOSS, (
        f"the start {start!r} lowers the ARI from {expected_ari} to {ari}"
    )
    if model_under_test.kind == "table":
        assert ari >= MIN_CLOSE_BLOB_ARI, f"blobs {CLOSE_BLOB_SEPARATION} deviations apart have the ARI {ari}"


def _generate_records(model_under_test: ModelUnderTest) -> LabeledRecords:
    """The last column of each record is its text, or a number."""
    rng = model_under_test.rng
    if model_under_test.kind == "logs":
        lines, classes = zip(*log_lines(RECORD_COUNT, model_under_test.draw_integer(0, 1000)), strict=True)
        rows = [{"level": "info", "message": line.rstrip().partition("\n")[0]} for line in lines]
        return LabeledRecords(rows, np.unique(classes, return_inverse=True)[1], {})
    if model_under_test.kind == "table":
        points, truth = model_under_test.generate_close_blobs(RECORD_COUNT)
        table = shapes.build_table(points.round(4), truth)
    elif model_under_test.kind == "mixed":
        table = shapes.mixed_records(rng, RECORD_COUNT)
    else:  # with a second column, since a CSV file cannot tell an empty text alone from a blank line
        table = texts.news(rng, RECORD_COUNT).select(["text", shapes.TRUTH_COLUMN])
        table = table.add_column(0, "number", pa.array(range(RECORD_COUNT)))
    truth = np.unique(table[shapes.TRUTH_COLUMN].to_pylist(), return_inverse=True)[1]
    names = [name for name in table.column_names if name != shapes.TRUTH_COLUMN]
    names.sort(key=lambda name: pa.types.is_floating(table[name].type))
    options = {"k": int(truth.max()) + 1} | ({"text": "text"} if model_under_test.kind == "docs" else {})
    return LabeledRecords(table.select(names).to_pylist(), truth, options)


def _draw_suffix(model_under_test: ModelUnderTest) -> str:
    suffixes = LOG_SUFFIXES if model_under_test.kind == "logs" else TABLE_SUFFIXES
    return suffixes[model_under_test.draw_integer(0, len(suffixes) - 1)]


def _write_records(path: Path, rows: list[dict[str, Any]]) -> Path:
    """Write `rows` in the format of the first suffix of `path`. A column with a dirty cell becomes text."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for name, values in columns.items():
        if any(isinstance(value, str) for value in values):
            columns[name] = [None if value is None else str(value) for value in values]
    table = pa.table(columns)
    match path.suffixes[0]:
        case ".log":
            path.write_text("".join(f"INFO {row['message']}\n" for row in rows))
        case ".jsonl":
            path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        case ".json":
            path.write_text(json.dumps(rows, indent=1))
        case ".parquet":
            pq.write_table(table, path)
        case ".arrow":
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write_table(table)
        case suffix:
            with path.open("wb") as file:
                pyarrow.csv.write_csv(
                    table, file, pyarrow.csv.WriteOptions(delimiter=",\t"[suffix == ".tsv"])
                )
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(path.read_bytes()))
    return path


@contextmanager
def _create_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


class _WarningCollector(RunListener):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def on_warning(self, text: str) -> None:
        self.warnings.append(text)


def _run_pipeline(model_under_test: ModelUnderTest, paths: list[Path], options: dict[str, Any]) -> RunResult:
    labels_path = paths[0].with_name("labels.parquet")
    rejects_path = paths[0].with_name("rejects.jsonl")
    settings = Settings.from_options(
        algorithm=model_under_test.algorithm, labels=labels_path, rejects=rejects_path, **options
    )
    collector = _WarningCollector()
    with open_runner(paths, settings, collector) as runner:
        list(runner.run_to_completion())
        snapshot = runner.view.snapshot
    assert snapshot
    labels = pq.read_table(labels_path)["cluster"].fill_null(UNLABELED).to_numpy()
    rejections = [json.loads(line) for line in rejects_path.read_text().splitlines()]
    return RunResult(snapshot.records, labels, rejections, collector.warnings)


INPUT_LAWS: tuple[Law, ...] = (check_nothing_is_lost_silently, check_start_does_not_decide_the_result)
