"""Which templates are evicted, and what happens when they return."""

import random

import pytest

import stream_cluster as sc

ERROR_LINE = "ERROR Could not reserve stock for basket 17\n"
RARE_LINE = "INFO Nightly export wrote 512 rows to the archive\n"


def generate_distinct_lines(count, level):
    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
    messages = (" ".join("".join(rng.choices(syllables, k=4)) for _ in range(6)) for _ in range(count))
    return [f"{level} {message}\n" for message in messages for _ in range(5)]


def test_error_is_spared_and_returning_template_keeps_its_id():
    lines = [ERROR_LINE, RARE_LINE] * 250 + generate_distinct_lines(200, "INFO") + [RARE_LINE, ERROR_LINE]
    lines[2:500] = ["INFO Served request 4 in 3 ms\n"] * 498
    first, *middle, last = sc.Pipeline(budget=40, snapshot_every=500).run(lines)
    ids = {cluster.description.split()[0]: cluster.id for cluster in first.clusters}
    assert all(ids["Could"] in [cluster.id for cluster in snapshot.clusters] for snapshot in middle)
    assert ids["Nightly"] not in [cluster.id for cluster in middle[-1].clusters]
    (returned,) = [cluster for cluster in last.clusters if "Nightly" in cluster.description]
    assert (returned.id, returned.size, returned.new) == (ids["Nightly"], 2, False)
    assert returned.examples == [RARE_LINE.strip()] and sum(returned.services.values()) == 2
    assert not any(event.type == "born" and returned.id in event.clusters for event in last.events)


@pytest.mark.parametrize("level", ["ERROR", "FATAL"])
def test_errors_cannot_fill_the_budget(level):
    lines = ["INFO Served request 4 in 3 ms\n"] * 50 + generate_distinct_lines(200, level)
    *_, last = sc.Pipeline(budget=40).run(lines)
    assert last.k <= 40 and last.clusters[0].size == 50
