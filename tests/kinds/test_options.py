"""An option that a kind of data cannot use is refused, except in a state that has already learned."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from stream_cluster.core import serialization
from stream_cluster.engine.engine import Engine
from stream_cluster.errors import SettingsError
from stream_cluster.kinds.registry import select_kind
from stream_cluster.settings import ModelConfig
from stream_connectors import TEXT_COLUMN, Batch

RECORDS = {
    "logs": pa.record_batch({TEXT_COLUMN: pa.array([b"job 1 done", b"disk full"] * 20, pa.large_binary())}),
    "table": pa.record_batch({"x": [0.5, 1.5], "note": ["a", "b"]}),
    "docs": pa.record_batch({"vector": np.eye(8).tolist(), "note": list("abcdefgh")}),
}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("logs", {"metric": "cosine"}, "--metric cosine has no effect"),
        ("logs", {"metric": "manhattan", "recluster": "none"}, "--metric manhattan has no effect"),
        ("logs", {"svd": 2}, "--svd 2 has no effect"),
        ("logs", {"scale": "robust"}, "--scale is for tables, not --as logs"),
        ("logs", {"columns": TEXT_COLUMN}, "--columns is for tables and documents"),
        ("table", {"text": "note"}, "--text is for documents and logs"),
        ("table", {"masks": "a+"}, "--masks is for logs"),
        ("table", {"embed": "model"}, "--embed is for documents"),
        ("docs", {"metric": "manhattan"}, "does not apply to embeddings"),
        ("docs", {"scale": "none"}, "--scale is for tables"),
    ],
)
def test_option_without_effect_is_refused(kind, options, message):
    with pytest.raises(SettingsError, match=message):
        select_kind(ModelConfig.from_options(kind=kind, **options), RECORDS[kind])


@pytest.mark.parametrize("options", [{"algorithm": "kmeans"}, {"recluster": "kmeans"}])
def test_logs_accept_metric_and_svd_when_vectors_are_clustered(options):
    config = ModelConfig.from_options(kind="logs", metric="cosine", svd=2, **options)
    assert select_kind(config, RECORDS["logs"]).name == "logs"


def test_stored_state_with_a_refused_option_resumes():
    batch = Batch(RECORDS["logs"], {})
    engine = Engine(ModelConfig(kind="logs"))
    list(engine.feed_batch(batch))
    list(engine.flush_buffer())
    engine.reconfigure(replace(engine.config, metric="cosine", svd=1))
    engine = serialization.load(serialization.dump(engine))
    list(engine.feed_batch(batch))
    (snapshot,) = engine.update_snapshot()
    assert [cluster.size for cluster in snapshot.clusters] == [40, 40]


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"svd": 1}, {"scale": "robust"}])
def test_buffered_state_without_option_checks_resumes(options):
    engine = Engine(ModelConfig.from_options(kind="logs", **options))
    engine.checks_options = False  # as the migration from format 1 sets it
    list(engine.feed_batch(Batch(RECORDS["logs"], {})))
    engine = serialization.load(serialization.dump(engine))
    assert engine.learner is None
    *_, snapshot = engine.update_snapshot()
    assert [cluster.size for cluster in snapshot.clusters] == [20, 20]
