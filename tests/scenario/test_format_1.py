"""A recording of format version 1 must replay in every later release."""

import json
from pathlib import Path


def test_version_1_recording_replays(cli):
    result = cli("replay", Path(__file__).with_name("format-1") / "orders.toml", "--json")
    snapshot = json.loads(result.stdout)
    assert snapshot["records"] == {"read": 41, "clustered": 40, "noise": 0, "rejected": 1, "skipped": 0}
    assert [cluster["size"] for cluster in snapshot["clusters"]] == [20, 20]
