"""Fields, payloads and records without a message; and the facets that they carry."""

import json
import random

import pytest

from tests.kinds.logs.helpers import LogClusteringRun, get_category_values, parse_test_lines


@pytest.mark.parametrize(
    ("lines", "template"),
    [
        (
            ["Cart saved id=1 user=ann", 'Cart saved id=2 note="a b c d e" user=bo'],
            "Cart saved id=<*> user=<*>",
        ),
        (["Cart saved", "Cart saved retry=true"], "Cart saved <*>"),
        (
            ["Cart saved as {'a': [1, {'b': 'c'}]} now", "Cart saved as {'d': None} now"],
            "Cart saved as <*> now",
        ),
        (["Ran Put(key=a, value=b)", "Ran Put(key=c, ttl=None, tags=[d])"], "Ran Put(<*>)"),
        (["Cannot save it: broken pipe", "Cannot save it: no space left on device"], "Cannot save it: <*>"),
        (['"Saved" user="ann"', '"Saved" user="bo"'], '"Saved" user="<*>"'),
    ],
)
def test_fields_and_payloads_do_not_split_message(lines, template):
    assert LogClusteringRun(lines).template_sizes == {template: 2}


def test_messages_with_different_fields_do_not_merge():
    lines = [f"Starting {name}" for name in ("ann", "bob", "cy", "di", "ed", "flo", "gus", "hal")]
    assert LogClusteringRun([*lines, "Starting watch path=/a"]).snapshot.k == 2


def test_record_without_message_is_clustered_by_its_few_valued_fields():
    rng = random.Random(0)
    doors = rng.choices(["front", "back", "garage"], k=60)
    lines = [
        json.dumps({"time": 1710843630, "badge": "".join(rng.choices("ghijklm", k=6)), "door": door})
        for door in doors
    ]
    run = LogClusteringRun(lines)
    assert run.snapshot.k == len(set(zip(doors, run.labels, strict=True))) == 3


def test_nested_keys_do_not_identify_record_but_dotted_event_names_do():
    lines = [json.dumps({"actor": {"type": name}, "action": "login"}) for name in ("user", "robot")]
    lines += [json.dumps({"level": "info", "event": name}) for name in ("cart.saved", "cart.emptied")]
    assert LogClusteringRun(lines).labels == [0, 0, 1, 2]


def test_event_ids_form_separate_clusters():
    run = LogClusteringRun(
        [json.dumps({"EventID": code, "pid": pid}) for code in (4624, 4625) for pid in (1, 2)]
    )
    assert run.labels == [0, 0, 1, 1]
    run.assert_exclusive_regexes()


def test_facets_name_only_what_went_wrong():
    facets_by_line = {
        "ERROR Sync broke\ncom.shop.S3Exception: x": "exception=S3Exception",
        "ERROR Sync broke\njava.io.IOException: x\nCaused by: a.b.DiskError\n": "exception=IOException",
        "Traceback (most recent call last):\nKeyError: 1\nTraceback (most\nOSError: 2": "exception=OSError",
        '{"msg":"Sync broke","error":"disk 7 is full"}': "error=disk <*> is full",
        '{"msg":"Sync broke","error":null}': None,
        "Could not sync: Connection refused": "error=connection refused",
        "Handled it status=503": "status=5xx",
        "Handled it status=200": None,
        "Worker 7 exited with code 137": "exit_code=137",
        "Worker 7 exited with code 0": None,
    }
    facets = parse_test_lines(*facets_by_line).find_facets()
    assert get_category_values(facets, len(facets_by_line)) == list(facets_by_line.values())


@pytest.mark.parametrize(
    ("field", "expected"), [("host", ["zeus", "hera", None]), ("stream", [None, None, "stderr"])]
)
def test_service_option_selects_envelope_field(field, expected):
    lines = [
        "Mar 19 10:20:30 zeus shop[7]: up",
        "<14>1 - hera shop 7 - - up",
        "2024-03-19T10:20:30Z stderr F up",
    ]
    run = LogClusteringRun(lines, service=field)
    encoder = run.engine.learner.encoder
    attributes = encoder.extract_attributes(
        run.batch.records, encoder.encode_records(run.batch.records, False).points
    )
    assert get_category_values(attributes.services, 3) == expected


def test_service_and_message_spans_are_located_in_each_line():
    lines = ["Mar 19 10:20:30 z k3s[7]: Zürich 12 up", "Mar 19 10:20:30 z s3fs[70]: Zürich 3 up", "plain"]
    run = LogClusteringRun(lines)
    points = parse_test_lines(*lines)
    assert get_category_values(points.find_services(), 3) == ["k3s", "s3fs", None]
    spans = run.engine.learner.encoder.raw_parser.find_message_spans(points.lines)
    assert get_category_values(spans.encode_texts(), 3) == ["Zürich 12 up", "Zürich 3 up", "plain"]
