import json
import re
import time
from collections import Counter
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from stream_cluster.scenario.sample_log import MESSAGES, log_lines
from stream_cluster.scenario.texts import news
from tests.samples import generate_three_blobs
from tests.streams import generate_lines, run_until_checkpoint, write_input

POST_DEPLOY_MESSAGES = (
    *MESSAGES[:3],
    (2, *MESSAGES[3][1:]),
    (25, *MESSAGES[5][1:]),
    *MESSAGES[6:8],
    (1, "ERROR", "queue: Consumer {n} stalled on its topic"),
)
EXPECTED_CHANGES = {"new": ["stalled"], "grown": ["Slow query"], "shrunk": ["paid"], "gone": ["Checkpoint"]}


def generate_log(count, messages=MESSAGES[:8], first=0):
    return "".join(line for line, _ in log_lines(count, first, messages, first))


@pytest.fixture
def invoke_json(cli):
    def invoke_command(*arguments):
        result = cli(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return invoke_command


def assert_changes(diff, expected):
    for kind in EXPECTED_CHANGES:
        words = expected.get(kind, [])
        assert len(diff[kind]) == len(words), (kind, diff[kind])
        assert all(word in cluster["description"] for word, cluster in zip(words, diff[kind], strict=True))


@pytest.mark.parametrize("sample", [2000, "all"])
@pytest.mark.parametrize(
    "since", ["12000", "2025-03-01 00:20", "2025-03-01T01:20:00+01:00", "10m", "0:20", "01:20+01:00"]
)
def test_diff_reports_changes_after_deploy(invoke_json, tmp_path, since, sample):
    (tmp_path / "app.log").write_text(generate_log(12_000) + generate_log(6000, POST_DEPLOY_MESSAGES, 12_000))
    invoke_json("run", tmp_path / "app.log", "--state", tmp_path / "s", "--sample", sample)
    diff = invoke_json("diff", tmp_path / "s", "--since", since)
    assert_changes(diff, EXPECTED_CHANGES)
    assert diff["since"] == pytest.approx(12_000, abs=0 if sample == "all" and since != "10m" else 50)


@pytest.fixture
def post_deploy_state(invoke_json, tmp_path):
    """The state of a log with ten lines a second, and a deploy at 00:20."""
    (tmp_path / "app.log").write_text(generate_log(12_000) + generate_log(6000, POST_DEPLOY_MESSAGES, 12_000))
    invoke_json("run", tmp_path / "app.log", "--state", tmp_path / "s", "--sample", "all")
    return tmp_path / "s"


def test_diff_tolerates_approximate_time(invoke_json, post_deploy_state):
    for since in ("00:19:30", "00:20:30"):
        assert_changes(invoke_json("diff", post_deploy_state, "--since", since), EXPECTED_CHANGES)
    late_diff = invoke_json("diff", post_deploy_state, "--since", "00:24")
    assert late_diff["new"] == [] and any("stalled" in row["description"] for row in late_diff["grown"])


def test_diff_prints_boundary_and_log_levels(cli, post_deploy_state):
    output = cli("diff", post_deploy_state, "--since", "00:20").stdout
    assert "6,000 records after record 12,000, 2025-03-01 00:20:00, against 12,000 before" in output
    assert "ERROR queue: Consumer" in output and "WARN db: Slow query" in output


def test_diff_reports_empty_window(cli, invoke_json, post_deploy_state):
    for since in ("2025-03-01 06:00", "2999-01-01"):
        assert_changes(invoke_json("diff", post_deploy_state, "--since", since), {})
        assert cli("diff", post_deploy_state, "--since", since).stdout == (
            "No record came after this point. The newest is from 2025-03-01 00:29:59.\n"
        )
    assert "No record came before" in cli("diff", post_deploy_state, "--since", "2024-01-01").stdout


def test_show_uses_event_times(cli, invoke_json, post_deploy_state):
    (new,) = invoke_json("diff", post_deploy_state, "--since", 12_000)["new"]
    output = cli("show", post_deploy_state, new["id"]).stdout
    assert "at record 18,000, 2025-03-01 00:29:59" in output and "weight" not in output
    assert set(re.findall(r"\d{4}-\d\d-\d\d", output)) == {"2025-03-01"}
    event = rf"by record 12,\d+, 2025-03-01 00:20:\d\d: {new['id']} appeared \(queue: Consumer"
    assert re.search(event, cli("show", post_deploy_state).stdout)


@pytest.mark.parametrize("count", [3, 20])
def test_diff_reports_topic_with_earlier_outliers_as_new(cli, invoke_json, tmp_path, count):
    articles = news(np.random.default_rng(0), 3000, breaking=2 / 3)
    early_articles = articles.filter(pc.equal(articles["truth"], 5))[:count]
    first = pa.concat_tables([early_articles, articles[: 2000 - count]])
    days = first.take(np.random.default_rng(0).permutation(2000)), articles[2000:]
    for index, day in enumerate(days):
        pq.write_table(day, tmp_path / f"{index}.parquet")
        snapshot = invoke_json(
            "run", tmp_path / f"{index}.parquet", "--text", "text", "--state", tmp_path / "s"
        )
    new_cluster_id = min(snapshot["clusters"], key=lambda cluster: cluster["size"])["id"]
    diff = invoke_json("diff", tmp_path / "s", "--since", 2000)
    assert [(row["id"], row["before"]) for row in diff["new"]] == [(new_cluster_id, count)] and not diff[
        "grown"
    ]
    assert "snapshots came after 2000, 3000" in cli("diff", tmp_path / "s", "--since", "1d").stdout
    assert "at record 3,000, read by" in cli("show", tmp_path / "s", new_cluster_id).stdout


def test_diff_between_runs_is_exact_and_uses_wall_time(cli, invoke_json, tmp_path):
    (tmp_path / "a.log").write_text(generate_log(12_000))
    (tmp_path / "b.log").write_text(generate_log(6000, POST_DEPLOY_MESSAGES, 12_000))
    invoke_json("run", tmp_path / "a.log", "--state", tmp_path / "s")
    deploy_time = datetime.now().isoformat()
    time.sleep(0.01)
    invoke_json("run", tmp_path / "b.log", "--state", tmp_path / "s")
    diff = invoke_json("diff", tmp_path / "s", "--since", deploy_time)
    assert_changes(diff, EXPECTED_CHANGES)
    counts = [(tmp_path / name).read_text().count("Slow query") for name in ("a.log", "b.log")]
    assert diff["exact"] and [diff["grown"][0]["before"], diff["grown"][0]["after"]] == counts
    assert "stalled" in cli("diff", tmp_path / "s", "--since", 12_000).stdout
    cli("mute", tmp_path / "s", diff["new"][0]["id"])
    assert invoke_json("diff", tmp_path / "s", "--since", deploy_time)["new"] == []


@pytest.mark.parametrize("kind", ["logs", "table"])
def test_diff_of_stationary_stream_is_empty(cli, invoke_json, tmp_path, kind):
    path = tmp_path / "in.txt"
    path.write_text(generate_log(8000) if kind == "logs" else "".join(generate_lines(kind, 8000)))
    invoke_json("run", path, "--state", tmp_path / "s", "--sample", 1000, "--snapshot-every", 3000)
    for since in (3000, 4321, 7900, 8000):
        assert_changes(invoke_json("diff", tmp_path / "s", "--since", since), {})
    assert cli("diff", tmp_path / "s", "--since", "lunch").exit_code == 2
    assert cli("diff", tmp_path / "s", "--since", 9000).exit_code == 1


def test_show_prints_run_result_and_cluster_details(cli, invoke_json, tmp_path):
    result = invoke_json("run", write_input(tmp_path, "logs", 2000), "--state", tmp_path / "s")
    assert invoke_json("show", tmp_path / "s") == result
    largest = result["clusters"][0]
    assert invoke_json("show", tmp_path / "s", largest["id"])["history"][-1]["size"] == largest["size"]
    assert "Served request" in cli("show", tmp_path / "s", largest["id"]).stdout
    for arguments, expected_message in (
        ([tmp_path / "s", 999], "no cluster 999"),
        ([tmp_path / "t"], "no such directory"),
    ):
        error_result = cli("show", *arguments)
        assert error_result.exit_code == 1 and expected_message in error_result.stderr


def test_show_reads_live_state_without_snapshot(invoke_json, tmp_path):
    state = tmp_path / "s"
    sources = [generate_three_blobs(3000)[0].to_batches(1500)]
    output = run_until_checkpoint(
        sources, 1500, lambda: invoke_json("show", state), state=state, checkpoint_every=1000, k=3
    )
    assert (output["records"]["read"], output["k"], output["provisional"]) == (1500, 3, True)


def test_label_matches_run_and_preserves_state(cli, invoke_json, tmp_path):
    path = write_input(tmp_path, "table", 900)
    state = tmp_path / "s"
    invoke_json("run", path, "--state", state, "--labels", tmp_path / "run.parquet")
    original_files = {file: file.read_bytes() for file in state.glob("*.sqlite")}
    with path.open("a") as file:
        file.write("{broken\n")
    outputs = ["--labels", tmp_path / "l.parquet", "--rejects", tmp_path / "r.csv"]
    counts = invoke_json("label", state, path, *outputs)["records"]
    assert (counts["read"], counts["rejected"]) == (901, 1) and "{broken" in (tmp_path / "r.csv").read_text()
    assert pq.read_table(tmp_path / "l.parquet")[:900] == pq.read_table(tmp_path / "run.parquet")
    assert {file: file.read_bytes() for file in state.glob("*.sqlite")} == original_files
    mismatch_result = cli("label", state, write_input(tmp_path, "logs", 10), *outputs)
    assert mismatch_result.exit_code == 1 and "none of the model's columns" in mismatch_result.stderr


def test_overrides_persist_across_runs(cli, invoke_json, tmp_path):
    path = tmp_path / "t.jsonl"
    state = tmp_path / "s"
    lines = generate_lines("table", 3000)
    path.write_text("".join(lines[:1500]))
    a, b, c = (cluster["id"] for cluster in invoke_json("run", path, "--state", state, "-k", 3)["clusters"])
    for command in (["rename", a, "North"], ["merge", a, b], ["mute", c]):
        assert cli(command[0], state, *command[1:]).exit_code == 0
    path.write_text("".join(lines))
    result = invoke_json("run", path, "--state", state, "--labels", tmp_path / "l.parquet")
    assert [
        (cluster["id"], cluster["size"], cluster.get("name"), cluster.get("muted"))
        for cluster in result["clusters"]
    ] == [
        (a, 2000, "North", None),
        (c, 1000, None, True),
    ]
    assert Counter(pq.read_table(tmp_path / "l.parquet")["cluster"].to_pylist()) == {a: 2000, c: 1000}
    assert invoke_json("show", state, b)["id"] == a
    (state / "edits.json").write_text("{")
    assert "North" in cli("show", state).stdout
    cli("merge", state, b, "--undo")
    cli("mute", state, c, "--undo")
    assert [
        (cluster["size"], cluster.get("muted")) for cluster in invoke_json("show", state)["clusters"]
    ] == [(1000, None)] * 3
    assert cli("rename", state, 99, "x").exit_code == 1
