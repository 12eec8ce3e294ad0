"""Write labels, events and rejected records, and validate their targets."""

import io
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from stream_cluster.core.files import translate_write_errors
from stream_cluster.engine.outputs import Rejection
from stream_cluster.errors import InputError, SettingsError, StateError
from stream_cluster.runtime.part_files import SPOOL_SUFFIX, PartFileSet, compute_checksum
from stream_cluster.runtime.sources import SourceSet
from stream_cluster.settings import RunOptions, Settings
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state.checkpoint import RunnerState
from stream_connectors import Batch
from stream_connectors.formats import spool
from stream_connectors.sinks import SINK_SUFFIXES, Sink, open_sink

MIN_REJECTS_TO_FAIL = 10
"""Fewer rejections never fail a run, since a majority of a few records is no evidence of a wrong format."""

EVENT_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "type": pa.string(),
        "at": pa.int64(),
        "time": pa.string(),
        "clusters": pa.list_(pa.int64()),
        "text": pa.string(),
        "description": pa.string(),
        "details": pa.string(),
    }
)
REJECT_SCHEMA = pa.schema(
    {"source": pa.string(), "row": pa.int64(), "line": pa.int64(), "cause": pa.string(), "text": pa.string()}
)
_SCHEMA_BY_OUTPUT = {
    "labels": pa.schema({"row": pa.int64(), "cluster": pa.int64(), "score": pa.float64()}),
    "events": EVENT_SCHEMA,
    "rejects": REJECT_SCHEMA,
}


class OutputWriter:
    """A context manager for the outputs of a run.

    Without a state directory, or to a stream, rows are written directly. Otherwise they go to part files
    that commit with the checkpoints: `run` concatenates them at its end, and `serve` keeps the directory.
    """

    def __init__(self, settings: Settings, runner_state: RunnerState, follow: bool) -> None:
        self.runner_state = runner_state
        self.follow = follow
        self.kafka_config = settings.read.kafka_config
        self.state_directory = Path(settings.run.state) if settings.run.state else None
        self.targets = _get_targets(settings.run, _SCHEMA_BY_OUTPUT)
        self.requested_outputs = set(self.targets)
        if self.state_directory:
            self.targets.setdefault(
                "rejects", str(self.state_directory / ("rejects" if follow else "rejects.jsonl"))
            )
        self.private_outputs = {"events", "rejects"}
        """The outputs that hold records or their text, which only the owner may read."""
        if {"template", "values", "text"} & set(settings.model.label_columns):
            self.private_outputs.add("labels")
        self.has_final_labels = not settings.model.on_arrival
        self.has_labeling_pass = self.has_final_labels and "labels" in self.targets
        self.spool: IO[bytes] | None = None
        """A copy of input that cannot be read twice, for the second pass."""
        self.part_file_sets: dict[str, PartFileSet] = {}
        self.sinks: dict[str, Sink] = {}
        self.atomic_stack = ExitStack()
        """The outputs that are discarded if the run fails."""
        self.persistent_stack = ExitStack()
        self.pending_rejections: list[Rejection] = []
        self.last_reject_cause = ""

    def __enter__(self) -> OutputWriter:
        with self.atomic_stack, self.persistent_stack:
            for name, target in self.targets.items():
                if self.state_directory and not is_stream(target):
                    self.part_file_sets[name] = self._create_part_file_set(
                        name, Path(target), self.state_directory
                    )
                    self.atomic_stack.callback(self.part_file_sets[name].close)
                else:
                    self._open_sink(name)
            self.atomic_stack = self.atomic_stack.pop_all()
            self.persistent_stack = self.persistent_stack.pop_all()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        with self.persistent_stack:
            self.atomic_stack.callback(self.flush_rejections)
            self.atomic_stack.__exit__(*exc_info)

    def open_spool(self) -> None:
        file = (
            (self.state_directory / "input.spool").open("a+b")
            if self.state_directory
            else tempfile.TemporaryFile()  # noqa: SIM115
        )
        self.spool = self.atomic_stack.enter_context(file)
        if self.spool.seek(0, os.SEEK_END) < self.runner_state.spooled_bytes:
            raise StateError(f"{self.spool.name} is damaged: restore the state, or start with a new one")
        self.spool.truncate(self.runner_state.spooled_bytes)
        self.spool.seek(0)
        checksum = compute_checksum(self.spool)
        if self.runner_state.spool_checksum not in (None, checksum):
            raise StateError(f"{self.spool.name} is damaged: restore the state, or start with a new one")
        self.runner_state.spool_checksum = checksum

    def spool_input(self, batch: Batch) -> None:
        if self.spool and len(batch):
            spool.write_batch(buffer := io.BytesIO(), batch)
            with translate_write_errors(self.state_directory or tempfile.gettempdir()):
                self.spool.write(content := buffer.getbuffer())
            self.runner_state.spool_checksum = zlib.crc32(content, self.runner_state.spool_checksum or 0)
            self.runner_state.spooled_bytes = self.spool.tell()

    def write_labels(self, rows: pa.RecordBatch) -> None:
        if self.follow and "line" not in rows.schema.names:  # so that all parts have the same columns
            rows = rows.add_column(1, "line", pa.nulls(len(rows), pa.int64()))
        self._write_records("labels", rows)

    def write_events(self, events: Sequence[AttributeDict]) -> None:
        if events and "events" in self.targets:
            details = (
                {key: value for key, value in e.items() if key not in EVENT_SCHEMA.names} for e in events
            )
            rows = [
                event | {"details": json.dumps(detail)} for event, detail in zip(events, details, strict=True)
            ]
            self._write_records("events", pa.RecordBatch.from_pylist(rows, EVENT_SCHEMA))

    def add_rejection(self, rejection: Rejection) -> None:
        """Buffer a rejected record until `flush_rejections`."""
        self.pending_rejections.append(rejection)
        self.last_reject_cause = rejection.cause

    def check_reject_rate(self, records_read: int, min_rejected_count: int) -> None:
        """Raise `InputError` if this run has rejected a record, and most of `records_read` are rejected."""
        rejected_count = self.runner_state.rejected_count
        if (
            self.last_reject_cause
            and rejected_count >= min_rejected_count
            and 2 * rejected_count > records_read
        ):
            raise InputError(
                f"most records are rejected ({rejected_count:,} of {records_read:,}); "
                f"the last because: {self.last_reject_cause}"
            )

    def flush_rejections(self) -> None:
        if not self.pending_rejections:
            return
        rejections = self.pending_rejections
        self.pending_rejections = []
        if "rejects" not in self.targets:  # never beside the input, where the next run might read it
            self.targets["rejects"] = os.fspath(
                Path(tempfile.mkdtemp("", "stream-cluster-"), "rejects.jsonl")
            )
            self._open_sink("rejects")
        self._write_records("rejects", pa.record_batch(list(zip(*rejections, strict=True)), REJECT_SCHEMA))

    def flush_sinks(self) -> None:
        for sink in self.sinks.values():
            sink.flush()

    def finalize_parts(self) -> None:
        self.flush_rejections()
        self.flush_sinks()
        if self.spool:
            self.spool.flush()
            os.fsync(self.spool.fileno())
        for part_files in self.part_file_sets.values():
            part_files.finalize_part()

    def commit_parts(self) -> None:
        for part_files in self.part_file_sets.values():
            part_files.commit_parts()

    def enforce_retention(self, max_bytes: int) -> Iterator[Path]:
        """Delete the oldest part files of each output above `max_bytes`. Yield the newest deleted path."""
        for part_files in self.part_file_sets.values():
            if deleted := part_files.enforce_retention(max_bytes):
                yield deleted[-1]

    def concatenate_outputs(self) -> None:
        """Build each output file from its part files, at the end of a run."""
        for name, part_files in self.part_file_sets.items():
            is_needed = name in self.requested_outputs or part_files.committed_parts
            if is_needed and not (name == "labels" and self.has_final_labels):
                self.concatenate_output(name, part_files.part_counts[part_files.key])

    def concatenate_output(self, name: str, cache_key: Any) -> None:
        if not self.is_output_current(name, cache_key):
            with open_sink(self.targets[name], is_private=name in self.private_outputs) as write_batch:
                for records in _ensure_one_batch(self.part_file_sets[name].read_batches(), name):
                    write_batch(records)
            self.runner_state.output_signatures[name] = self._get_file_signature(name, cache_key)

    def is_output_current(self, name: str, cache_key: Any) -> bool:
        """Whether the output file is unchanged since it was built for `cache_key`."""
        signature = self.runner_state.output_signatures.get(name)
        return Path(self.targets[name]).exists() and signature == self._get_file_signature(name, cache_key)

    def _get_file_signature(self, name: str, cache_key: Any) -> list[Any]:
        stat_result = Path(self.targets[name]).stat()
        return [cache_key, stat_result.st_size, stat_result.st_mtime_ns]

    def _create_part_file_set(self, name: str, target: Path, state_directory: Path) -> PartFileSet:
        if not self.follow:
            key = "final" if name == "labels" and self.has_final_labels else name
            return PartFileSet(
                state_directory / "parts" / key,
                SPOOL_SUFFIX,
                self.runner_state.part_counts,
                key,
                self.runner_state.part_checksums.setdefault(key, {}),
            )
        suffix = target.suffix.lower()
        if suffix not in SINK_SUFFIXES:
            suffix = ".parquet" if name == "labels" else ".jsonl"
        target.mkdir(parents=True, exist_ok=True)
        # The key is relative to the state directory, so that the two can be moved together.
        return PartFileSet(
            target,
            suffix,
            self.runner_state.part_counts,
            f"{name} {os.path.relpath(target, state_directory)}",
            is_private=name in self.private_outputs,
        )

    def _open_sink(self, name: str) -> None:
        stack = self.persistent_stack if name == "rejects" else self.atomic_stack
        self.sinks[name] = stack.enter_context(
            open_sink(self.targets[name], self.kafka_config, name in self.private_outputs)
        )
        if name != "labels":
            self.sinks[name](pa.RecordBatch.from_pylist([], _SCHEMA_BY_OUTPUT[name]))

    def _write_records(self, name: str, records: pa.RecordBatch) -> None:
        if name in self.part_file_sets:
            self.part_file_sets[name].write_records(records)
        elif name in self.sinks:
            self.sinks[name](records)


def is_stream(target: str) -> bool:
    return target == "-" or "://" in target


def _get_targets(options: RunOptions, option_names: Iterable[str]) -> dict[str, str]:
    return {name: target for name in option_names if (target := getattr(options, name))}


def check_output_targets(source_set: SourceSet) -> None:
    """Raise before any work if an output is not writable, would overwrite an input or would become one."""
    options = source_set.settings.run
    source_names = source_set.names
    if source_set.settings.model.label_columns and not options.labels:
        raise SettingsError("--label-columns needs --labels")
    targets = _get_targets(options, (*_SCHEMA_BY_OUTPUT, "report", "state"))
    if not targets:
        return
    input_paths = [path for source in source_set.sources for path in source.files() if path.exists()]
    if "-" in [name for name in source_names if isinstance(name, str)] and Path("/dev/stdin").exists():
        input_paths.append(Path("/dev/stdin"))
    input_patterns = [Path(name).resolve() for name in source_names if isinstance(name, str | os.PathLike)]
    option_by_location: dict[object, str] = {}
    for name, target in targets.items():
        path = Path(target).resolve()
        location = target if is_stream(target) else path
        if option_by_location.setdefault(location, name) != name:
            raise SettingsError(f"--{name} and --{option_by_location[location]} both name {target}")
        if is_stream(target):
            if target != "-" and target in [
                source_name for source_name in source_names if isinstance(source_name, str)
            ]:
                raise SettingsError(f"--{name} {target} is also an input")
            continue
        if path.exists() and any(path.samefile(file) for file in input_paths):
            raise SettingsError(f"--{name} {target} would overwrite an input")
        is_hidden = path.name.startswith(".")
        if not is_hidden and any(path.is_relative_to(p) or path.match(str(p)) for p in input_patterns):
            raise SettingsError(f"--{name} {target} lies among the inputs, and would be read as one")
        if name in _SCHEMA_BY_OUTPUT:
            _check_writable(name, Path(target), options, source_set.follow)
        elif name == "report":
            check_report_path(Path(target))


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"{path}: a report's name ends in .html")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no directory {path.parent}")


def _check_writable(name: str, path: Path, options: RunOptions, follow: bool) -> None:
    if follow:
        if path.is_file():
            raise InputError(
                f"{path}: serve writes --{name} as a directory of part files, but this is a file"
            )
    elif path.suffix.lower() not in SINK_SUFFIXES:
        raise SettingsError(f"--{name} {path}: the extension must be one of {', '.join(SINK_SUFFIXES)}")
    elif path.is_dir():
        raise InputError(f"{path}: is a directory")
    elif not (path.parent.is_dir() or (options.state and Path(options.state).is_relative_to(path.parent))):
        raise InputError(f"{path}: there is no directory {path.parent}")


def _ensure_one_batch(batches: Iterable[pa.RecordBatch], name: str) -> Iterator[pa.RecordBatch]:
    records = None
    for records in batches:
        yield records
    if records is None:
        yield pa.RecordBatch.from_pylist([], _SCHEMA_BY_OUTPUT[name])
