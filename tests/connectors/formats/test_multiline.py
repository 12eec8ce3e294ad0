"""Grouping of continuation lines into log records."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from stream_connectors.formats.detection import PlainLinesFormat
from stream_connectors.formats.framing import ChunkEnd, find_line_offsets
from stream_connectors.formats.log_events import is_structured_log
from stream_connectors.formats.multiline import MAX_FREE_TEXT_LINES, MAX_RECORD_LINES
from stream_connectors.formats.multiline_rule import infer_multiline_rule

# A line that starts an event is marked with ">".
MULTILINE_LOGS = {
    "java": """
>2024-03-19 10:00:00 INFO Started
>2024-03-19 10:00:01 ERROR Request broke
java.lang.IllegalStateException: order 12345678 is closed
\tat shop.Cart.save(Cart.java:12)
Caused by: java.io.IOException
\t... 3 more
>{"level":"info","msg":"another format"}
>Mar 19 10:00:02 zeus cron[1]: yet another""",
    "python without timestamps": """
>ERROR:root:Request broke
Traceback (most recent call last):
  File "shop.py", line 1, in <module>
KeyError: 1234567890123456789
>Listening for requests
>Error: nothing to do""",
    "free text after a timestamp": """
>[2024-03-19 10:00:00] Running
>[2024-03-19 10:00:00] Running
>[2024-03-19 10:00:00] Running
>[2024-03-19 10:00:00] Running
>[2024-03-19 10:00:01] Slow query:
SELECT everything FROM everywhere
#12 /srv/shop/Cart.php(1234567): save()
>ALERT 1710843630 2024.03.19 rack7 overheated""",
    "blocks": """
># Time: 2024-03-19T10:00:00Z
# Query_time: 2.5
SET timestamp=1710843630;
SELECT 1;
># Time: 2024-03-19T10:00:09Z
# Query_time: 3.5
SELECT 2;""",
    "container prefix": """
>web-1  |  * Serving
>web-1  | Request failed
web-1  | Traceback (most recent call last):
web-1  |   File "shop.py", line 1
web-1  | KeyError: 'x'
>db-1   | ready""",
    "crashes after routine lines": """
>10:00:00 INFO Checked with 0 errors
>Traceback (most recent call last):
  File "shop.py", line 1, in <module>
socket.timeout: timed out
>10:00:01 INFO Started
>panic: runtime error: index out of range
goroutine 1 [running]:
main.main()
\t/srv/main.go:8 +0x1d
>10:00:02 WARN Retrying
>Killed
>10:00:03 INFO Started""",
    "chained and repeated tracebacks": """
>10:00:00 ERROR Request failed
Traceback (most recent call last):
KeyError: 1
During handling of the above exception, another exception occurred:
Traceback (most recent call last):
ValueError: 2
>Traceback (most recent call last):
OSError: 3""",
    "partial lines": """
>2024-03-19T10:00:00Z stdout P Saved the
2024-03-19T10:00:00Z stdout P  large
2024-03-19T10:00:00Z stdout F INFO cart
>2024-03-19T10:00:01Z stdout F Saved""",
    "two-line events": """
>Mar 19, 2024 10:00:00 AM shop.Cart save
INFO: Saved at 10:00:00
>Mar 19, 2024 10:00:01 AM shop.Cart save
SCHWERWIEGEND: Voll""",
    "indentation behind syslog": """
>Mar 19 10:00:00 zeus kernel: Memory map:
>Mar 19 10:00:00 zeus kernel:  zone 0 is usable
>Mar 19 10:00:01 zeus shop[7]: Request failed
Mar 19 10:00:01 zeus shop[7]: java.io.IOException: gone
Mar 19 10:00:01 zeus shop[7]: #011at shop.Cart.save(Cart.java:12)""",
    "all indented": """
>  first thing
>  second thing""",
}


def assemble_in_chunks(lines, chunk_line_count, **rule_overrides):
    """Return the records of `lines`, framed as a reader does that receives `chunk_line_count` at a time."""
    lines = [line.encode() + b"\n" for line in lines]
    text_format = PlainLinesFormat(json.loads(json.dumps(infer_multiline_rule(lines))) | rule_overrides)
    records = []
    data = b""
    for start in range(0, len(lines), chunk_line_count):
        data += b"".join(lines[start : start + chunk_line_count])
        is_last = start + chunk_line_count >= len(lines)
        framed = text_format.frame_records(data, ChunkEnd.END if is_last else ChunkEnd.MORE)
        records += [record.decode().splitlines() for record in framed.text.to_pylist()]
        data = data[framed.consumed_bytes :]
    return records


@pytest.mark.parametrize("name", MULTILINE_LOGS)
def test_records_are_independent_of_chunk_boundaries(name):
    expected = [record.split("\n") for record in MULTILINE_LOGS[name].split("\n>")[1:]] * 8
    for chunk_line_count in (1, 7, 1000):
        assert (
            assemble_in_chunks([line for record in expected for line in record], chunk_line_count) == expected
        )


INTERLEAVING_PREFIXES = {
    "compose": lambda writer, line: f"web-{writer}  | {line}",
    "cri": lambda writer, line: f"2024-03-19T10:00:00Z std{('out', 'err')[writer]} F {line}",
    "syslog": lambda writer, line: f"Mar 19 10:00:00 zeus shop[{writer}]: {line}",
    "rfc5424": lambda writer, line: f"<14>1 2024-03-19T10:00:00Z zeus shop {writer} - - {line}",
    "docker": lambda writer, line: json.dumps({"log": line + "\n", "stream": ("stdout", "stderr")[writer]}),
    "journal": lambda writer, line: json.dumps(
        {"__REALTIME_TIMESTAMP": "1", "MESSAGE": line, "_PID": str(writer)}
    ),
    "cri-in-kubectl": lambda writer, line: f"[pod/web-{writer}/shop] 2024-03-19T10:00:00Z {line}",
}


@pytest.mark.parametrize("envelope", INTERLEAVING_PREFIXES)
def test_interleaved_traces_stay_with_their_writers(envelope):
    trace = [
        "10:00:00 ERROR Request failed",
        "java.io.IOException: gone",
        "\tat shop.Cart.save(Cart.java:12)",
    ]
    records = [[INTERLEAVING_PREFIXES[envelope](writer, line) for line in trace] for writer in (0, 1)]
    lines = [line for pair in zip(*records, strict=True) for line in pair] * 12
    for chunk_line_count in (5, 1000):
        assert assemble_in_chunks(lines, chunk_line_count) == records * 12


def test_interleaved_last_record_is_counted_once_on_resume(run_json, tmp_path):
    lines = ["a | Request failed", "b | Ready", "a | \tat shop.Cart.save(Cart.java:12)"]
    (tmp_path / "app.log").write_text("\n".join(lines) + "\n")
    for _ in range(2):
        assert run_json(tmp_path / "app.log", "--state", tmp_path / "state")["records"]["read"] == 2


@pytest.mark.parametrize(
    ("line", "limit"), [("\tat a.B.c(B.java:1)", MAX_RECORD_LINES), ("x", MAX_FREE_TEXT_LINES + 1)]
)
def test_record_length_is_bounded(line, limit):
    records = assemble_in_chunks(["10:00:00 INFO Started"] * 1000 + [line] * (limit + 5), 700)
    assert max(map(len, records)) == limit


def test_record_start_option_overrides_the_rule(cli, run_json, tmp_path):
    (tmp_path / "app.log").write_text("== job one\n10:00:00 a\n10:00:01 b\n== job two\n10:00:02 c\n")
    assert run_json(tmp_path / "app.log", "--record-start", "== job")["records"]["read"] == 2
    assert "--record-start" in cli("run", tmp_path / "app.log", "--record-start", "(").stderr


def test_stack_trace_is_one_record_with_its_first_line_number(cli, tmp_path):
    (tmp_path / "app.log").write_text(
        MULTILINE_LOGS["java"].lstrip("\n").replace("\n>", "\n").removeprefix(">")
    )
    cli("run", tmp_path / "app.log", "--labels", tmp_path / "labels.parquet")
    assert pq.read_table(tmp_path / "labels.parquet")["line"].to_pylist() == [1, 2, 7, 8]


@pytest.mark.parametrize(
    ("record", "is_log"),
    [
        ({"level": 30, "msg": "up"}, True),
        ({"timestamp": "x", "fields": {"message": "up"}}, True),
        ({"event": "up", "level": "info"}, True),
        ({"event": "click", "time": 3, "price": 2.5}, False),
        ({"level": 3, "time": 9.5}, False),
        ({"message": "Dear all", "author": "ann"}, False),
    ],
)
def test_structured_log_requires_message_and_header_field(record, is_log):
    assert is_structured_log([json.dumps(record).encode()] * 3) == is_log


@pytest.mark.parametrize("tail", [b"", b"a\n\n\nb\n", b"\n" * 70 + b"c" * 99 + b"\n"])
def test_line_offsets_match_splitlines_for_long_and_short_lines(tail):
    data = (b"x" * 200 + b"\n") * 30 + tail
    assert np.diff(find_line_offsets(data, ChunkEnd.END)).tolist() == list(
        map(len, data.splitlines(keepends=True))
    )
