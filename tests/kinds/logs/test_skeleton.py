"""The skeleton kernel, compared with a regular expression."""

import re

from hypothesis import given, settings

from stream_cluster.kinds.logs.header import HeaderColumns
from stream_cluster.kinds.logs.parser import LogParser
from tests.kinds.logs.helpers import LINES, parse_test_lines


@given(LINES)
@settings(derandomize=True, deadline=None, max_examples=150)
def test_scanned_skeletons_match_regex_reference(lines):
    lines = [line for line in lines if not re.search(r"[A-Za-z0-9]{60}|\x1b", line)]
    skeletons = []
    spy = LogParser(HeaderColumns(), frozenset())
    compute_layout = spy._compute_layout
    spy._compute_layout = lambda skeleton: skeletons.append(skeleton) or compute_layout(skeleton)
    parse_test_lines(*lines, log_parser=spy)
    assert skeletons == list(
        dict.fromkeys(re.sub(r"[A-Za-z0-9]*\d[A-Za-z0-9]*", "0", line) for line in lines)
    )
