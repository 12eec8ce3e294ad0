"""Merging and grouping of templates at a snapshot."""

import re

from tests.kinds.logs.helpers import LogClusteringRun


def test_snapshot_merges_templates_covered_by_later_wildcard():
    lines = [
        f"Spun {name} around twice"
        for name in ("page frame", *(f"{a}{b}z" for a in "bcdfghk" for b in "aeiou"))
    ]
    assert LogClusteringRun(lines, recluster="none").snapshot.k == 2
    assert LogClusteringRun(lines).template_sizes == {"Spun <*> around twice": 36}


def test_k_groups_related_templates():
    lines = [
        "disk sda is full",
        "disk sda write failed",
        "disk sda recovered",
        "mail queue flushed",
        "mail queue is stuck",
        "mail queue paused",
    ]
    run = LogClusteringRun(lines, k=2)
    assert len(set(run.labels[:3])) == len(set(run.labels[3:])) == 1 < run.snapshot.k
    assert all(
        re.match(run.clusters[label].regex, line) for label, line in zip(run.labels, lines, strict=True)
    )
    assert LogClusteringRun(lines, k=20).snapshot.k == 6


def test_words_that_alternate_in_several_messages_are_values():
    texts = ["Spun {} around twice", "Sent {} a letter today"]
    lines = [text.format(name) for text in texts for name in ("zeus", "hera")]
    assert LogClusteringRun(lines[:2]).snapshot.k == 2
    assert LogClusteringRun(lines).template_sizes == {text.format("<*>"): 2 for text in texts}
