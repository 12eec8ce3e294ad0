from prometheus_client.parser import text_string_to_metric_families

from stream_cluster.service import cluster_counters
from tests.incidents import OUTAGE_MESSAGES, format_record, generate_routine_lines
from tests.samples import generate_three_blobs

START = 1_740_787_200


def scrape_counters(api, previous=None):
    """Return the counters by (cluster, service, level) and the templates, after checking the invariants."""
    samples = [
        s for family in text_string_to_metric_families(api.get("/metrics").text) for s in family.samples
    ]
    counters = {
        (s.labels["cluster"], s.labels["service"], s.labels["level"]): s.value
        for s in samples
        if s.name == "stream_cluster_cluster_records_total"
    }
    assert [s.value for s in samples if s.labels == {"outcome": "clustered"}] == [sum(counters.values())]
    assert all(counters[key] >= value for key, value in (previous or {}).items())
    return counters, {s.labels["cluster"]: s.labels["template"] for s in samples if "template" in s.labels}


def test_counters_equal_the_input_and_survive_merges_and_restarts(start_daemon):
    lines = generate_routine_lines(START, 600, 1000)
    with start_daemon() as api:
        api.post("/api/ingest", json=lines)
        api.wait_for_snapshot(1000)
        counters, templates = scrape_counters(api)
        assert counters["other", "other", "other"] == 0
        keys = {templates[key[0]].split()[0]: key for key in counters if key[0] != "other"}
        assert keys["Card"][1:] == ("api", "error") and len(keys) == 6
        for word, key in keys.items():
            assert counters[key] == sum(f'"{word} ' in line for line in lines)
        api.post(f"/api/clusters/{keys['Order'][0]}/merge", json={"clusters": [int(keys["Slow"][0])]})
        merged_counters, _ = scrape_counters(api, counters)
        assert {key: value for key, value in merged_counters.items() if value} == {
            key: value for key, value in counters.items() if value
        }
    with start_daemon() as api:
        api.post(f"/api/clusters/{keys['Order'][0]}/unmerge")
        api.post("/api/ingest", json=lines)
        api.wait_for_snapshot(2000)
        final_counters, _ = scrape_counters(api, merged_counters)
    assert final_counters[keys["Order"]] == 2 * counters[keys["Order"]]


def test_series_are_bounded_and_errors_keep_their_level(start_daemon, monkeypatch):
    monkeypatch.setattr(cluster_counters, "MAX_SERIES", 2)
    monkeypatch.setattr(cluster_counters, "MAX_ERROR_SERIES", 2)
    lines = generate_routine_lines(START, 600, 1000)
    with start_daemon() as api:
        api.post("/api/ingest", json=lines)
        api.wait_for_snapshot(1000)
        counters, _ = scrape_counters(api)
        lines += [format_record(START + 600, *message) for message in OUTAGE_MESSAGES]
        api.post("/api/ingest", json=lines[1000:])
        api.wait_for_snapshot(len(lines))
        counters, templates = scrape_counters(api, counters)
    assert len([key for key in counters if key[0] != "other"]) == len(templates) == 4
    for level in ("error", "critical"):
        expected_count = sum(f'"level": "{level}"' in line for line in lines)
        assert sum(value for key, value in counters.items() if key[2] == level) == expected_count


def test_counters_of_a_table_never_decrease(start_daemon):
    counters = {}
    with start_daemon(k=3) as api:
        for seed in range(3):
            api.post("/api/ingest", json=generate_three_blobs(300, seed)[0].to_pylist())
            api.wait_for_snapshot(300 * (seed + 1))
            counters, _ = scrape_counters(api, counters)
    assert sorted(counters.values()) == [0, 300, 300, 300]
