"""Archives of every released format must open and resume. A failure here would break users' saved state."""

import io
import json
import re
import sqlite3
import sys
import tarfile
from contextlib import closing

import numpy as np
import pytest

import stream_cluster as sc
from stream_cluster.core.migrations import read_format_1_classes
from stream_cluster.core.schema import read_schema
from stream_cluster.state.queries import RecordFilter
from stream_cluster.state.view import SavedState
from tests.state.archive_support import (
    ARCHIVE_DIRECTORY,
    ARCHIVED_BROKER,
    ARCHIVED_ROOT,
    relocate_case,
    replace_in_checkpoints,
    start_mock_broker,
    summarize_snapshot,
)
from tests.state.write_schema import build_schema
from tests.streams import generate_lines, start_daemon_process

BASIC_CASES = ("table-kmeans", "table-forel", "table-agglomerative", "table-cobweb", "logs", "docs")


def select_cases(*, having, lacking=None):
    """Return a parameter for each archived case whose `case.json` has one key and lacks another."""
    parameters = []
    for path in sorted(ARCHIVE_DIRECTORY.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in (member for member in archive if member.name.endswith("/case.json")):
                name = member.name.partition("/")[0]
                case = json.load(archive.extractfile(member))
                if having in case and lacking not in case:
                    version = path.name.split("-")[1]
                    parameters.append(pytest.param((path, name), id=f"{version}-{name}"))
    return parameters


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """Extract one case, make its directory the working directory, and return its `case.json`."""
    path, name = request.param
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path, [m for m in archive if m.name.partition("/")[0] == name], filter="data")
    directory = tmp_path / name
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", list(sys.path))
    relocate_case(directory, ARCHIVED_ROOT, directory)
    return json.loads((directory / "case.json").read_text().replace(ARCHIVED_ROOT, str(directory)))


def assert_contains(actual, expected, location="snapshot"):
    """Later releases may add JSON fields, but must keep every archived value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    else:
        assert actual == expected, location


def test_schema_file_matches_the_stored_classes():
    """After a deliberate change, extend the migration and run `python -m tests.state.write_schema`."""
    assert build_schema() == read_schema()


def test_archives_cover_every_class_of_format_1(tmp_path):
    """Fields are checked on load, so a schema change without a migration fails on an archive."""
    for path in ARCHIVE_DIRECTORY.glob("format-1-*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    contents = [path.read_bytes() for path in tmp_path.rglob("*.npz")]
    for path in tmp_path.rglob("checkpoint-*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            contents.append(b"".join(chunk for (chunk,) in database.execute("SELECT * FROM state")))
    texts = [np.load(io.BytesIO(content))["arr_0"].tobytes().decode() for content in contents]
    archived = set(re.findall(r'"(stream_c[\w.]+:\w+)"', "".join(texts)))
    assert set(read_format_1_classes()) - archived == {"stream_cluster.online.model:OnlineModel"}


@pytest.mark.parametrize("case", select_cases(having="shown"), indirect=True)
def test_archived_state_shows_the_same_snapshot(cli, case):
    shown = json.loads(cli("show", "state", "--json").stdout)
    expected = case["shown"]
    if expected.get("provisional"):  # It is computed by the current release.
        shown, expected = summarize_snapshot(shown), summarize_snapshot(expected)
    for cluster, archived in zip(shown.get("clusters", ()), expected.get("clusters", ()), strict=False):
        # Of a cluster that the user merged, release 0.1.0 showed only the first member.
        if "merged" in archived and "templates" in cluster:
            assert set(archived.pop("examples")) < set(cluster["examples"])
            assert archived.pop("regex") in cluster["regex"]
    assert_contains(shown, expected)


@pytest.mark.parametrize("case", select_cases(having="resume", lacking="kafka"), indirect=True)
def test_archived_state_resumes_with_its_counts_ids_and_names(run_json, case):
    if case.get("needs") == "embed":
        pytest.importorskip("onnxruntime")
    for _ in range(2):  # The second run opens the migrated state, and finds no new record.
        assert summarize_snapshot(run_json(*case["resume"], "--state", "state")) == case["resumed"]


@pytest.mark.parametrize("case", select_cases(having="kafka"), indirect=True)
def test_archived_kafka_position_resumes(run_json, case, tmp_path):
    directory = tmp_path / "kafka"
    _producer, address = start_mock_broker((directory / "messages.jsonl").read_text().splitlines())
    replace_in_checkpoints(directory / "state", {ARCHIVED_BROKER: address})
    assert summarize_snapshot(run_json(f"kafka://{address}/points", "--state", "state")) == case["resumed"]


@pytest.mark.parametrize("case", select_cases(having="serve"), indirect=True)
def test_archived_inbox_is_learned_once(case, tmp_path):
    with start_daemon_process(tmp_path / "inbox") as daemon:
        daemon.post("/api/ingest", content="a repeated post", headers={"Idempotency-Key": "second"})
        assert summarize_snapshot(daemon.wait_for_snapshot(case["resumed"]["read"])) == case["resumed"]


@pytest.mark.parametrize("case", select_cases(having="replayed"), indirect=True)
def test_archived_daemon_recording_replays(cli, case):
    replayed = json.loads(cli("replay", "recording.toml", "--json").stdout)
    assert summarize_snapshot(replayed) == case["replayed"]


@pytest.mark.parametrize("case", select_cases(having="model"), indirect=True)
def test_archived_model_predicts_the_same_ids_and_resumes(case):
    model_class = getattr(sc, case["model"])
    model = model_class.load("model.npz")
    assert [model.predict_one(row) for row in case["rows"]] == case["predicted"]
    for row in case["rows"]:
        model.learn_one(row, t=case["time"])
    model.save("model.npz")
    assert [model_class.load("model.npz").predict_one(row) for row in case["rows"]] == case["resumed"]


@pytest.mark.parametrize("name", BASIC_CASES)
def test_archived_state_from_python_resumes(cli, tmp_path, name):
    with tarfile.open(ARCHIVE_DIRECTORY / "format-1-basic.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / f"{name}.json").read_text())
    assert_contains(json.loads(cli("show", tmp_path / name, "--json").stdout), expected)
    assert not SavedState(tmp_path / name).view.queries.count_records(RecordFilter())["exact"]
    kind = name.partition("-")[0]
    lines = generate_lines(kind, 1000, seed=1)
    *_, last = sc.Pipeline(state=tmp_path / name).run(lines if kind == "logs" else map(json.loads, lines))
    assert last.records.read == expected["records"]["read"] + 1000
    counts = SavedState(tmp_path / name).view.queries.count_records(RecordFilter())
    assert counts["total"] == last.records.clustered + last.records.noise and not counts["exact"]
    assert [c.id for c in last.clusters if c.get("name") == "Largest"] == [expected["clusters"][0]["id"]]
