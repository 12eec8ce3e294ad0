"""A malformed record is rejected without the values of its ignored columns."""

import pytest

from tests.connectors.helpers import read_source_batches

CSV_ROWS = "x,y,password,z\n" + "1,2,hunter2,3\n" * 30
JSON_ROWS = '{"x": 1, "user": {"password": "hunter2"}}\n' * 30


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("4,5,hun,ter2,6", "4,5,<ignored>,<ignored>,6"),
        ('"4,0",5,"hun,ter2",6,7', '"4,0",5,<ignored>,<ignored>,7'),
        ("4,hunter2,6", "4,<ignored>,<ignored>"),
        ("4,5,hunter2,64,5,hunter2,6", "4,5,<ignored>,<ignored>,<ignored>,<ignored>,6"),
        ('4,"5,hunter2,6', "4,<ignored>"),
        ('4,5,hunter2,"6', "4,5,<ignored>,<ignored>"),
        ('{"x": 4, "user": {"password": "hun', '{"x": 4, "user": {"password": <ignored>'),
        ('{"user": {"Password": ["a", "}"]}, "x": 4,,', '{"user": {"Password": <ignored>}, "x": 4,,'),
        ('{"user.password": "hun"ter2", "x": 4}', '{"user.password": <ignored>'),
        ("{'x': 4, 'password': 'hunter2'}", "{'x': 4, 'password': <ignored>"),
        ('{"old_password": "kept", "x": ', '{"old_password": "kept", "x":'),
    ],
)
def test_reject_has_no_ignored_value(tmp_path, line, expected):
    is_json = line.startswith("{")
    rows = JSON_ROWS if is_json else CSV_ROWS
    path = tmp_path / ("in.jsonl" if is_json else "in.csv")
    path.write_text(f"{rows}{line}\n{rows.partition('\n')[2]}")
    batches = read_source_batches(path, kind="table", ignore=("user.password" if is_json else "password",))
    assert [reject.text for batch in batches for reject in batch.rejects] == [expected]
