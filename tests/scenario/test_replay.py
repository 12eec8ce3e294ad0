import json
import time
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from stream_cluster.scenario.sample_log import log_lines
from stream_cluster.scenario.scores import compute_arrival_scores
from tests.samples import generate_three_blobs

SCENARIO_DIRECTORY = Path(__file__).parents[2] / "scenarios"
SMALL_SCENARIO = (
    'version = 1\n[generator]\nname = "compact"\nrecords = 600\nk = 3\n[settings]\nsnapshot_every = 200\n'
)


def write_scenario(directory, text):
    (directory / "s.toml").write_text(text)
    return directory / "s.toml"


@pytest.mark.parametrize("path", sorted(SCENARIO_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_bundled_scenario_meets_expectations(cli, path):
    result = cli("replay", path, "--json")
    assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["expectations"]


@pytest.mark.parametrize(
    "unmet_expectation",
    [
        "k = 4",
        "records = 5",
        "at_most = { ari = 0.5 }",
        "at_least = { ary = 0 }",
        'events = [{ type = "died" }]',
    ],
)
def test_unmet_expectation_exits_with_1(cli, tmp_path, unmet_expectation):
    result = cli(
        "replay", write_scenario(tmp_path, f"{SMALL_SCENARIO}[expect]\n{unmet_expectation}\n"), "--json"
    )
    assert result.exit_code == 1 and json.loads(result.stdout)["passed"] is False
    assert "s.toml: expected" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (SMALL_SCENARIO.replace("version = 1", "version = 2"), "version = 1"),
        (SMALL_SCENARIO.replace("compact", "compakt"), "did you mean 'compact'"),
        (SMALL_SCENARIO.replace("k = 3", "k = 0"), "cannot work"),
        (SMALL_SCENARIO + 'labels = "elsewhere.csv"', "command line"),
        (SMALL_SCENARIO + 'algorithm = "os:system"', "command line"),
        (SMALL_SCENARIO + "[expect]\nkk = 1", "did you mean 'k'"),
        ("version = 1\n[generator", "line 2|end of document"),
    ],
)
def test_invalid_scenario_prints_one_line_error(cli, tmp_path, text, expected_message):
    result = cli("replay", write_scenario(tmp_path, text))
    (line,) = result.stderr.splitlines()
    assert (
        result.exit_code == 1
        and "s.toml" in line
        and any(part in line for part in expected_message.split("|"))
    )


def test_options_override_scenario_settings(cli, tmp_path):
    assert (
        json.loads(
            cli("replay", write_scenario(tmp_path, SMALL_SCENARIO + "k = 5"), "-k", 2, "--json").stdout
        )["k"]
        == 2
    )


def test_replay_of_recording_matches_run(cli, run_json, tmp_path):
    pyarrow.csv.write_csv(generate_three_blobs(2500)[0], source := tmp_path / "t.csv")
    source.write_text(source.read_text() + "1,2,3,4\n")
    expected = run_json(source, "--snapshot-every", 1000, "--labels", tmp_path / "ran.parquet")
    assert cli("record", source, "--snapshot-every", 1000, "-o", tmp_path / "r.toml").exit_code == 0
    source.unlink()
    actual = json.loads(
        cli("replay", tmp_path / "r.toml", "--json", "--labels", tmp_path / "l.parquet").stdout
    )
    assert (actual["records"], actual["clusters"]) == (expected["records"], expected["clusters"])
    assert pq.read_table(tmp_path / "l.parquet") == pq.read_table(tmp_path / "ran.parquet")


@pytest.fixture
def recorded_log(cli, tmp_path):
    """Five minutes of a log, by its own times."""
    (tmp_path / "app.log").write_text("".join(line for line, _ in log_lines(4000)))
    assert cli("record", tmp_path / "app.log", "--limit", 3000, "-o", tmp_path / "r.toml").exit_code == 0
    return tmp_path / "r.toml"


def test_duration_snapshots_use_event_time(cli, recorded_log):
    result = json.loads(cli("replay", recorded_log, "--snapshot-every", "2m", "--json").stdout)
    assert [snapshot["at"] for snapshot in result["snapshots"]] == pytest.approx([1200, 2400, 3000], abs=12)


def test_speed_throttles_replay(cli, recorded_log, monkeypatch):
    sleep_durations = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(sleep_durations))
    monkeypatch.setattr(time, "sleep", sleep_durations.append)
    assert cli("replay", recorded_log, "--speed", 100).exit_code == 0
    assert sum(sleep_durations) == pytest.approx(3, abs=0.1)


def test_modified_recording_is_rejected(cli, recorded_log):
    (part,) = recorded_log.parent.glob("*.arrows")
    part.write_bytes(part.read_bytes()[:-9] + bytes(range(9)))
    result = cli("replay", recorded_log)
    assert result.exit_code == 1 and "hash" in result.stderr


def test_record_does_not_overwrite_scenario(cli, recorded_log):
    original_text = recorded_log.read_text()
    assert cli("record", "-", "-o", recorded_log, input="x\n").exit_code == 1
    assert recorded_log.read_text() == original_text


def test_arrival_scores_match_manual_calculation():
    truth = np.r_[np.arange(1000) % 2, np.arange(1000) % 3]
    labels = truth.copy()
    labels[:100] = -1
    labels[1000:1300][truth[1000:1300] == 2] = 1  # class 2 first comes at 1002, and has its id from 1302
    labels[1500:][truth[1500:] == 0] = 7
    scores = compute_arrival_scores(truth, labels)
    assert (scores["detection_delay"], scores["undetected"]) == (300, 0)
    assert scores["id_churn"] == 2 / (18 * 2 + 9)
    assert [window["ari"] == 1 for window in scores["over_time"]].count(False) == 4


@pytest.mark.parametrize("setting", ['embed = "./model"', 'labels = "out.csv"', 'label_columns = "text"'])
def test_scenario_sets_only_listed_options(cli, tmp_path, setting):
    (path := tmp_path / "s.toml").write_text(
        f'version = 1\n[generator]\nname = "news"\n[settings]\n{setting}\n'
    )
    result = cli("replay", path)
    assert result.exit_code == 1 and setting.split()[0] in result.stderr and "command line" in result.stderr


def test_window_with_one_class_has_no_ari():
    truth = np.append(np.zeros(500, np.int64), np.arange(500) % 2)
    scores = compute_arrival_scores(truth, np.append(np.arange(500) % 7, np.arange(500) % 2))
    assert [window["ari"] for window in scores["over_time"]] == [None] * 10 + [1] * 10
    assert scores["arrival_ari"] == 1
