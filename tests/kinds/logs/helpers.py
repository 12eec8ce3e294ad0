"""Helpers that parse and cluster log lines."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import strategies as st

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.outputs import LabelBatch
from stream_cluster.kinds.logs.header import HeaderColumns
from stream_cluster.kinds.logs.parser import LogParser
from stream_cluster.settings import ModelConfig
from stream_connectors import TEXT_COLUMN, Batch

DATE_CONTEXT_2024 = np.array([2024, 1, 0])
LINE_FRAGMENTS = [
    *'aZf09 .-:[]{}"=/|\\\n\té',
    "msg",
    "10:20:30",
    "word" * 5,
    '{"msg":"',
    "\x1b[1m",
    "GET /",
    "INFO ",
]
LINE_FRAGMENTS += ["e\u0301", "\xa0", " -f ", "up 7 up 7 up 7 "]
LINES = st.lists(st.lists(st.sampled_from(LINE_FRAGMENTS), max_size=60).map("".join), min_size=1, max_size=8)


def parse_test_lines(*lines, log_parser=None):
    return (log_parser or LogParser(HeaderColumns(), frozenset())).parse_lines(
        build_log_batch(lines).records[TEXT_COLUMN], DATE_CONTEXT_2024
    )


def build_log_batch(lines):
    encoded_lines = [line if isinstance(line, bytes) else line.encode() for line in lines]
    return Batch(pa.record_batch({TEXT_COLUMN: pa.array(encoded_lines, pa.large_binary())}), {})


class LogClusteringRun:
    """Feeds lines to an engine, and takes a snapshot after each batch."""

    def __init__(self, lines, **options):
        self.batch = lines if isinstance(lines, Batch) else build_log_batch(lines)
        self.engine = Engine(ModelConfig.from_options(kind="logs", **options))
        self.arrival_labels = []
        self.feed_batch(self.batch)

    def feed_batch(self, batch):
        outputs = [*self.engine.feed_batch(batch), *self.engine.update_snapshot()]
        self.arrival_labels += [
            label
            for output in outputs
            if isinstance(output, LabelBatch)
            for label in output.rows["cluster"].to_pylist()
        ]
        self.snapshot = self.engine.snapshot
        self.clusters = {cluster.id: cluster for cluster in self.snapshot.clusters}

    @property
    def labels(self):
        return self.engine.label_batch(self.batch, 0)["cluster"].to_pylist()

    @property
    def template_sizes(self):
        return {cluster.template: cluster.size for cluster in self.clusters.values()}

    def get_only_cluster(self):
        (cluster,) = self.clusters.values()
        return cluster

    def assert_exclusive_regexes(self):
        """Each regex must match exactly its cluster's lines, in Python and in RE2."""
        lines = [line.decode() for line in self.batch.records[TEXT_COLUMN].to_pylist()]
        labels = self.labels
        for cluster_id, cluster in self.clusters.items():
            expected = [label == cluster_id for label in labels]
            assert [bool(re.fullmatch(cluster.regex, line)) for line in lines] == expected, cluster.template
            assert pc.match_substring_regex(pa.array(lines), cluster.regex).to_pylist() == expected
            assert re.compile(cluster.regex).groups == cluster.template.count("<*>")


def get_category_values(categories, count):
    if categories is None:
        return [None] * count
    return [categories.names[index] if index >= 0 else None for index in categories.indices]
