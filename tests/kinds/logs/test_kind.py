"""End-to-end clustering of logs, and option validation."""

import random
import re
from collections import Counter

import pytest

from benchmarks.log_systems import LAYOUTS, compute_grouping_accuracy, generate_shop_log
from stream_cluster.errors import SettingsError
from tests.kinds.logs.helpers import LogClusteringRun, build_log_batch


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_yields_expected_templates_and_matching_regexes(name):
    lines, expected_labels = generate_shop_log(LAYOUTS[name])
    run = LogClusteringRun(lines)
    labels = run.labels
    assert compute_grouping_accuracy(expected_labels, labels)[0] >= 0.95
    assert Counter(labels) == {cluster_id: cluster.size for cluster_id, cluster in run.clusters.items()}
    assert all(
        re.fullmatch(run.clusters[label].regex, line) for label, line in zip(labels, lines, strict=True)
    )


def test_mixed_formats_share_templates():
    logs = [
        generate_shop_log(LAYOUTS[name], 400, seed)
        for seed, name in enumerate(["syslog", "json", "logfmt", "spring"])
    ]
    pairs = [pair for lines, expected_labels in logs for pair in zip(lines, expected_labels, strict=True)]
    random.Random(0).shuffle(pairs)
    assert (
        compute_grouping_accuracy(
            [expected_label for _, expected_label in pairs],
            LogClusteringRun([line for line, _ in pairs]).labels,
        )[0]
        >= 0.95
    )


@pytest.mark.parametrize("algorithm", ["kmeans", "agglomerative", "cobweb"])
def test_general_algorithms_cluster_logs(algorithm):
    lines = [text.format(n) for n in range(40) for text in ("Cart {} was saved", "Mail {} has bounced back")]
    assert LogClusteringRun(lines, algorithm=algorithm, k=2).template_sizes == {
        "Cart <*> was saved": 40,
        "Mail <*> has bounced back": 40,
    }


@pytest.mark.parametrize(
    "options", [{"masks": "("}, {"masks": "x*"}, {"scale": "robust"}, {"k": 2, "recluster": "none"}]
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(SettingsError):
        LogClusteringRun(build_log_batch(["a line"]), **options)
