"""Batch parsing: escapes, record boundaries and the cache."""

import json
import re

from stream_cluster.kinds.logs import parser
from stream_cluster.kinds.logs.header import HeaderColumns
from stream_cluster.kinds.logs.parser import LogParser
from tests.kinds.logs.helpers import LogClusteringRun, parse_test_lines


def test_status_parsing_stops_at_record_end():
    assert parse_test_lines("GET /cart 0", "42 carts").signatures[0] == "GET /cart * 0"


def test_cache_reset_preserves_results(monkeypatch):
    monkeypatch.setattr(parser, "MAX_CACHED_SKELETONS", 8)
    small_cache_parser = LogParser(HeaderColumns(), frozenset())
    for word in "ghijklmnopqrstuvwxyz":
        points = parse_test_lines(f"saw {word} 1", "saw it 2", f"saw {word} 3", log_parser=small_cache_parser)
        assert (points.signatures, points.signature_indices.tolist()) == (
            [f"saw {word} *", "saw it *"],
            [0, 1, 0],
        )


def test_color_codes_escapes_and_invalid_bytes_are_ignored():
    lines = [
        "Задача 7 готова".encode(),
        json.dumps({"level": "info", "msg": "Задача 8 готова"}).encode(),
        "\x1b[1mЗада\x1b[0mча 9 готова".encode(),
        "Задача 10 \xa0готова ".encode() + b"\xff\xfe",
    ]
    cluster = LogClusteringRun(lines).get_only_cluster()
    assert cluster.template == "Задача <*> готова"
    assert all(re.match(cluster.regex, line.decode(errors="replace")) for line in lines)
