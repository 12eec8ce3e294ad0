"""The commands `records`, `filter` and `diff`, and the label columns."""

import gzip
import json
import random
import re
import subprocess
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from stream_cluster.state import history
from tests.streams import CLI_COMMAND

START_TIME = datetime.fromisoformat("2025-03-01T14:00:00-05:00")
ROUTINE_MESSAGES = (
    "INFO Order {n} paid with card ending {n}",
    "INFO Worker {n} exited with code 0",
    "WARN Slow query took {n} ms on shard {n}",
)
ERROR_MESSAGE = "ERROR Could not reserve stock for basket {n}"
CRASH_MESSAGE = "INFO Worker {n} exited with code 137"


def format_lines(messages, start_time=START_TIME, step_seconds=1):
    rng = random.Random(0)
    times = (start_time + timedelta(seconds=index * step_seconds) for index in range(len(messages)))
    texts = (message.format(n=rng.randrange(9999)) for message in messages)
    return [f"{time.isoformat()} {text}\n" for time, text in zip(times, texts, strict=True)]


def write_lines(name, lines):
    Path(name).write_text("".join(lines))
    return name


def list_changes(diff):
    return [
        (kind, row["description"].split()[0], row["after"], *row.get("facets", ()))
        for kind in ("new", "grown", "shrunk", "gone")
        for row in diff[kind]
    ]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop_lines(run_json):
    """Save the state `s` of two files that span 14:00 to 15:00. From 14:45 the first has failures."""
    messages = list(ROUTINE_MESSAGES * 1200)
    messages[2700:3600:90] = [ERROR_MESSAGE] * 10
    messages[2701:3600:300] = [CRASH_MESSAGE] * 3
    lines = format_lines(messages)
    write_lines("cache.log", format_lines(["DEBUG Cache refreshed with {n} entries"] * 1800, step_seconds=2))
    run_json(write_lines("shop.log", lines), "cache.log", "--state", "s", "--sample", 200)
    return lines


def test_diff_uses_event_time_in_the_records_zone(cli, shop_lines):
    expected = [("new", "Could", 10), ("new", "Worker", 3, "exit_code=137")]
    for since in ("14:45", "2025-03-01 14:45", "19:45Z", "15m"):
        diff = json.loads(cli("diff", "s", "--since", since, "--json").stdout)
        assert diff["exact"] and list_changes(diff) == expected
    output = cli("diff", "s", "--since", "14:45").stdout
    assert "2025-03-01 14:45:00-05:00" in output and "[with exit_code=137]" in output
    for options in (["--since", "14:45", "--service", "cache.log"], ["--since", "14:20", "--until", "14:40"]):
        assert list_changes(json.loads(cli("diff", "s", *options, "--json").stdout)) == []
    snapshot = json.loads(cli("show", "s", "--json").stdout)
    assert [c["description"].split()[0] for c in snapshot["clusters"] if c["new"]] == ["Could"]
    assert [(e["type"], e["facets"]) for e in snapshot["events"]] == [("changed", ["exit_code=137"])]


def test_diff_against_baseline_ignores_daily_job(cli, run_json):
    job_messages = [*ROUTINE_MESSAGES, "INFO Backup wrote {n} blocks"] * 150
    first_day = format_lines([*job_messages, *ROUTINE_MESSAGES * 4600], step_seconds=6)
    second_day = format_lines([*job_messages[:-1], ERROR_MESSAGE], START_TIME + timedelta(days=1), 6)
    run_json(write_lines("2.log", second_day), write_lines("1.log", first_day), "--state", "s")
    diff = json.loads(cli("diff", "s", "--since", "14:00", "--baseline", "1d", "--json").stdout)
    assert list_changes(diff) == [("new", "Could", 1)] and diff["baseline_window"]["records"] == 600
    diff = json.loads(cli("diff", "s", "--since", "14:00", "--json").stdout)
    assert ("grown", "Backup", 149) in list_changes(diff)
    assert cli("diff", "s", "--since", "14:00", "--baseline", "10m").exit_code == 2


def test_diff_of_two_inputs_lists_worst_level_first_and_can_fail(cli, run_json):
    passing = write_lines("pass.log", format_lines([*ROUTINE_MESSAGES * 30, "INFO Artifacts were uploaded"]))
    failing_lines = format_lines([*ROUTINE_MESSAGES * 30, *["INFO Retrying the download"] * 2, ERROR_MESSAGE])
    result = cli("diff", passing, "-", "--json", "--fail-on", "error", input="".join(failing_lines))
    expected = [("new", "Could", 1), ("new", "Retrying", 2), ("gone", "Artifacts", 0)]
    assert (result.exit_code, list_changes(json.loads(result.stdout))) == (1, expected)
    assert cli("diff", passing, passing, "--fail-on", "info").exit_code == 0

    run_json(passing, "--state", "s")
    files = {path: path.read_bytes() for path in Path("s").iterdir()}
    result = cli("diff", "s", write_lines("fail.log", failing_lines), "--json", "--fail-on", "critical")
    assert (result.exit_code, list_changes(json.loads(result.stdout))) == (0, expected[:2])
    assert {path: path.read_bytes() for path in Path("s").iterdir()} == files


def test_records_prints_matching_lines_and_their_number(cli, shop_lines):
    errors = [line for line in shop_lines if "ERROR" in line]
    result = cli("records", "s", "--level", "error")
    assert (result.stdout, result.stderr) == ("".join(errors), "10 of 10 records\n")
    result = cli("records", "s", "--since", "14:50", "--until", "14:55", "--grep", "basket", "--json")
    records = list(map(json.loads, result.stdout.splitlines()))
    assert [record["text"] + "\n" for record in records] == errors[4:7]
    assert all(shop_lines[record["line"] - 1].strip() == record["text"] for record in records)
    assert cli("records", "s", records[0]["cluster"], "--service", "cache.log").stdout == ""
    for arguments, exit_code in (
        ([99], 1),
        (["--service", "x"], 1),
        (["--level", "x"], 2),
        (["--since", 5], 2),
    ):
        assert cli("records", "s", *arguments).exit_code == exit_code


def test_keep_records_0_retains_counts_only(cli, run_json):
    run_json(write_lines("a.log", format_lines(ROUTINE_MESSAGES * 50)), "--state", "s", "--keep-records", 0)
    result = cli("records", "s")
    assert result.stdout == "" and result.stderr.startswith("0 of 150 records")


def test_filter_selects_lines_unchanged(cli, shop_lines):
    new_lines = [
        "2025-03-01T15:00:00Z ERROR Write-ahead log is \x1b[31mcorrupt\r\n\tat Log.open(Log.java:4)\n"
    ]
    write_lines("next.log", shop_lines[2690:2710] + new_lines)
    expected_by_options = {
        ("--new",): new_lines,
        ("--rare", 10): [shop_lines[2700], *new_lines],
        ("--cluster", "0", "--level", "warn"): [],
        ("--cluster", "2"): [line for line in shop_lines[2690:2710] if "Slow" in line],
    }
    for options, expected in expected_by_options.items():
        assert cli("filter", "s", "next.log", *options).stdout_bytes == "".join(expected).encode()


def test_filter_streams_from_an_open_pipe(shop_lines):
    command = [*CLI_COMMAND, "filter", "s", "-", "--new"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for word in ("Disk is full", "Certificate has expired"):
            line = f"2025-03-01T15:00:00Z ERROR {word}\n"
            process.stdin.write(shop_lines[0] + line)
            process.stdin.flush()
            assert process.stdout.readline() == line


@pytest.mark.parametrize("source", ["in.csv", "in.csv.gz", "-"])
def test_filter_keeps_the_text_of_table_rows(cli, run_json, source):
    rng = random.Random(0)
    rows = [f'{center + rng.random():.3f}0,{rng.random():.2f},"a\nb"\n' for center in (0, 50) * 100]
    text = "x,y,note\n" + "".join(rows)
    Path("in.csv.gz").write_bytes(gzip.compress(text.encode()))
    run_json(
        write_lines("in.csv", [text]), "-k", 2, "--columns", "x", "--state", "s", "--labels", "l.parquet"
    )
    cluster_id = pq.read_table("l.parquet")["cluster"][1].as_py()
    result = cli("filter", "s", source, "--cluster", cluster_id, input=text)
    assert result.stdout == "x,y,note\n" + "".join(rows[1::2])


@pytest.mark.parametrize("options", [[], ["--on-arrival"]])
def test_label_columns_describe_each_record(cli, run_json, options):
    messages = [
        '{{"level":"info","app":"shop","msg":"Order {n} paid in (12.5) ms"}}',
        '{{"level":"error","app":"mail","msg":"Sending to ann@example.org failed"}}',
    ]
    lines = [line.partition(" ")[2] for line in format_lines(messages * 20)]
    names = "source,service,time,level,name,template,values,text"
    arguments = ["--labels", "l.parquet", "--label-columns", names, "--state", "s", *options]
    run_json(write_lines("a.log", lines[:20]), "--service", "app", *arguments)
    cli("rename", "s", 0, "Orders")
    snapshot = run_json(write_lines("a.log", lines), *arguments)
    order, mail = pq.read_table("l.parquet").to_pylist()[-2:]
    assert list(order) == ["row", "line", "cluster", "score", *names.split(",")]
    assert (order["name"], order["service"], order["level"], order["time"]) == (
        "Orders",
        "shop",
        "info",
        None,
    )
    assert order["values"] == [re.search(r"\d+", lines[-2])[0], "12.5"] and order["text"] == lines[-2].strip()
    assert (mail["name"], mail["template"], mail["values"]) == (
        None,
        "Sending to <*> failed",
        ["ann@example.org"],
    )
    assert [cluster["services"] for cluster in snapshot["clusters"]] == [Counter(shop=20), Counter(mail=20)]
    assert list(re.fullmatch(snapshot["clusters"][0]["regex"], order["text"]).groups()) == order["values"]


def test_events_output_is_not_limited_by_the_history(run_json, monkeypatch):
    monkeypatch.setattr(history, "MAX_EVENTS", 2)
    messages = [
        *ROUTINE_MESSAGES * 40,
        ERROR_MESSAGE,
        "INFO Backup wrote {n} blocks",
        "WARN Disk is almost full",
    ]
    run_json(write_lines("a.log", format_lines(messages)), "--snapshot-every", 120, "--events", "e.jsonl")
    assert [json.loads(line)["type"] for line in Path("e.jsonl").read_text().splitlines()] == ["born"] * 3


def test_diff_of_many_stationary_templates_is_empty(cli, run_json):
    rng = random.Random(0)
    words = ["".join(rng.choices("bdgklmnprtvz", k=9)) for _ in range(900)]
    templates = [f"INFO {' '.join(words[start : start + 3])}" for start in range(0, 900, 3)]
    run_json(write_lines("a.log", format_lines(rng.choices(templates, k=9000))), "--state", "s")
    diff = json.loads(cli("diff", "s", "--since", "15m", "--baseline", "20m", "--json").stdout)
    assert diff["window"]["records"] == 900 and list_changes(diff) == []
