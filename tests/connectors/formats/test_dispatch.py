"""Format detection for a complete input."""

import gzip

import pytest

from stream_connectors import detect_format


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (gzip.compress(b"x,y\n1,2\n", mtime=0), "compressed"),
        (b"PAR1", "arrow"),
        (b"WARC/1.0\r\n", "warc"),
        (b"", "lines"),
        (b"job started\njob finished\n", "lines"),
        (b'{"level": "info", "msg": "started"}\n', "lines"),
        (b"x,y\n1,2\n", "delimited"),
        (b'{"x": 1}\n{"x": 2}\n', "json_lines"),
        (b'[{"x": 1}]', "json_array"),
    ],
)
def test_format_is_detected_from_content(content, expected):
    assert detect_format(content) == expected
