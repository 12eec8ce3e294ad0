"""The second pass and the `label` command."""

from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stream_cluster as sc
from benchmarks.log_systems import LAYOUTS, generate_shop_log
from stream_cluster.runtime import labeling, local_executor
from stream_cluster.scenario.texts import news
from tests.samples import generate_three_blobs


@pytest.mark.parametrize("algorithm", [None, "kmeans"])
@pytest.mark.parametrize("kind", ["logs", "docs"])
def test_cached_points_give_the_same_labels_as_a_second_read(kind, algorithm, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    texts = (
        generate_shop_log(LAYOUTS["python"], 3000)[0]
        if kind == "logs"
        else news(rng, 3000)["text"].to_pylist()
    )
    texts[5] = texts[2500] = None
    table = {"text": texts, "key": rng.permutation(3000), "weight": np.sign(np.arange(3000) - 2)}
    pq.write_table(pa.table(table), source := tmp_path / "in.parquet")
    options = {"kind": kind, "text": "text", "id": "key", "weight": "weight", "algorithm": algorithm}

    def compute_labels():
        list(sc.Pipeline(labels=str(tmp_path / "out.parquet"), **options).run(source))
        return pq.read_table(tmp_path / "out.parquet")

    read_all = Mock(wraps=local_executor.read_all)
    monkeypatch.setattr(local_executor, "read_all", read_all)
    cached_labels = compute_labels()
    assert read_all.call_count == 1
    monkeypatch.setattr(labeling, "MAX_CACHE_BYTES", 20_000)
    assert cached_labels == compute_labels() and cached_labels["cluster"].null_count == 5
    assert read_all.call_count == 3


def test_label_command_reuses_read_options_and_needs_no_weight_column(cli, run_json, tmp_path):
    table, _ = generate_three_blobs(300)
    rows = [f"{x:.3f}:{y:.3f}" for x, y in zip(*table.to_pydict().values(), strict=True)]
    (tmp_path / "weighted.csv").write_text("x:y:w\n" + "".join(f"{row}:2\n" for row in rows))
    (tmp_path / "plain.csv").write_text("x:y\n" + "".join(f"{row}\n" for row in rows))
    state = tmp_path / "state"
    options = ["--delimiter", ":", "--weight", "w", "--state", state, "--labels", tmp_path / "run.parquet"]
    run_json(tmp_path / "weighted.csv", *options)
    for name in ("weighted.csv", "plain.csv"):
        result = cli("label", state, tmp_path / name, "--labels", tmp_path / "label.parquet")
        assert result.exit_code == 0, result.stderr
        assert pq.read_table(tmp_path / "label.parquet") == pq.read_table(tmp_path / "run.parquet")
