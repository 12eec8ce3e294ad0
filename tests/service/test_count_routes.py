"""`/api/counts`, `/api/records`, and the event for a new facet."""

from collections import Counter

from tests.streams import generate_lines, wait_until


def test_counts_and_records_match_the_posted_lines(start_daemon):
    lines = generate_lines("logs", 1500)
    with start_daemon() as api:
        assert api.get("/api/counts").json()["counts"] == api.get("/api/records").json()["records"] == []
        api.post("/api/ingest", content="".join(lines))
        snapshot = api.wait_for_snapshot(1500)
        (cluster,) = [cluster for cluster in snapshot["clusters"] if "Slow query" in cluster["template"]]
        members = [line.strip() for line in lines if "Slow query" in line]
        counts = api.get(
            "/api/counts", params={"cluster": cluster["id"], "bucket": "1m", "by": "level"}
        ).json()
        expected = Counter((f"{line[:16].replace(' ', 'T')}:00+00:00", "warning") for line in members)
        assert counts["exact"] and {(r["time"], r["level"]): r["count"] for r in counts["counts"]} == expected
        result = api.get("/api/records", params={"grep": "Slow", "since": "00:01", "limit": 5}).json()
        assert [record["text"] for record in result["records"]] == members[-5:]
        assert result["matched"] == sum(line >= "2025-03-01 00:01" for line in members)
        for query, status in (("cluster=99", 404), ("cluster=x", 422), ("bucket=5", 422), ("by=host", 422)):
            assert api.get(f"/api/counts?{query}").status_code == status

        api.post("/api/ingest", content=members[-1].replace("WARN", "ERROR"))
        (event,) = wait_until(lambda: [e for e in api.get("/api/events").json() if e["type"] == "changed"])
        assert (event["clusters"], event["facets"]) == ([cluster["id"]], ["level=error"])
