"""The signature of a structured record that has no message: its few-valued fields, or else its keys."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from stream_cluster.kinds.logs.layers.fields import Field, scan_json_fields, scan_pairs
from stream_cluster.kinds.logs.layers.structured import SERVICE_KEYS
from stream_cluster.kinds.logs.tokenizer import (
    CODE_PLACEHOLDER,
    MASK_WILDCARD,
    LogTokenizer,
    collapse_wildcards,
)
from stream_connectors.formats.log_events import ACTION_KEYS, LEVEL_KEYS

MAX_SIGNATURE_KEYS = 24
MAX_SUBJECT_DEPTH = 2
MAX_CATEGORY_VALUES = 32
"""Bounds the combinations of the values of the inferred keys."""
MIN_RECORDS_PER_VALUE = 8
"""A field with fewer records for each of its values may be a name."""

_OUTCOME_KEYS = frozenset({*ACTION_KEYS, "result", "res", "outcome", "resource", "errorcode", "decision"})
_TOP_LEVEL_KEYS = _OUTCOME_KEYS | {"type", "subtype", "event", "eventsource", "status", "state", "stage"}
_ORIGIN_KEY = re.compile(r"user|actor|host|owner|region|zone|env|tenant|.name$|node|pod|^id$|_id$")
_TYPE_KEY = re.compile(r"(?:event|action|activity|operation|record|log)s?[_ ]?(?:type|name|class|category)")
_KEY_WORD = re.compile(r"[\w.@$-]+")
_CATEGORY_VALUE = re.compile(r"(?!null$)[^\W\d][^0\"\\]{0,80}")
_AUDIT_MESSAGE = re.compile(r"msg='(?=\w+=)")


def compute_record_signature(
    record: str, category_keys: tuple[str, ...], code_index: int, tokenizer: LogTokenizer
) -> str:
    """`code_index` is the index in `record` of the placeholder of a status or an event id, or -1."""
    record, fields = _scan_record(record)
    selected = _select_subjects(record, fields)
    selected = selected or [
        field for field in fields if field.key in category_keys and field.depth <= MAX_SUBJECT_DEPTH
    ]
    texts = {}
    for index, field in enumerate(fields):
        value = record[field.value_start : field.value_end]
        if value == "0" and record.count("0", 0, field.value_start) == code_index:
            texts[index] = f"{_format_key(field)} {CODE_PLACEHOLDER}"
        elif field in selected and _CATEGORY_VALUE.fullmatch(value):
            texts[index] = f"{_format_key(field)} {' '.join(tokenizer.split_name(value))}"
    if not texts:
        texts = {
            index: f"{_format_key(field)} {MASK_WILDCARD}"
            for index, field in enumerate(fields)
            if field.depth == 1
        }
    texts = dict(islice(texts.items(), MAX_SIGNATURE_KEYS))
    return collapse_wildcards(
        "".join(f"{texts.get(index, MASK_WILDCARD)} " for index in range(max(len(fields), 1)))
    )[:-1]


def infer_category_keys(records: Iterable[str]) -> tuple[str, ...]:
    """Return the keys with a few frequent values among `records`, which are skeletons."""
    rows = []
    for record, fields in map(_scan_record, records):
        if not _select_subjects(record, fields):
            rows.append(
                {
                    field.key: record[field.value_start : field.value_end]
                    for field in fields
                    if field.depth <= MAX_SUBJECT_DEPTH
                }
            )
    values_by_key = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            values_by_key[key].append(value)
    keys: list[str] = []
    for key, values in values_by_key.items():
        distinct_values = set(values)
        if (
            1 < len(distinct_values) <= len(values) / MIN_RECORDS_PER_VALUE
            and all(map(_CATEGORY_VALUE.fullmatch, distinct_values))
            and not (_ORIGIN_KEY.search(key.lower()) or key.lower() in (*LEVEL_KEYS, *SERVICE_KEYS))
            and len({tuple(map(row.get, (*keys, key))) for row in rows}) <= MAX_CATEGORY_VALUES
        ):
            keys.append(key)
    return tuple(keys)


def _format_key(field: Field) -> str:
    """Return the words of a key, without those that a signature reserves."""
    return " ".join(_KEY_WORD.findall(field.key)) + "="


def _scan_record(record: str) -> tuple[str, list[Field]]:
    """Return the record and its fields. An audit record nests pairs in its `msg`."""
    if record.startswith("{"):
        return record, list(filter(_has_constant_key, scan_json_fields(record)))
    record = _AUDIT_MESSAGE.sub("msg= ", record).removesuffix("'")
    return record, list(filter(_has_constant_key, scan_pairs(record)))


def _has_constant_key(field: Field) -> bool:
    return "0" not in field.key and bool(_KEY_WORD.search(field.key))


def _select_subjects(record: str, fields: list[Field]) -> list[Field]:
    """Return the fields whose keys say that their values name the event."""
    subjects = []
    parent_key = ""
    for field in fields:
        parent_key = field.key.lower() if field.depth == 1 else parent_key
        is_named_by_parent = field.depth == 2 and _TYPE_KEY.fullmatch(parent_key + field.key.lower())
        if (is_named_by_parent or _is_subject(field)) and _CATEGORY_VALUE.fullmatch(
            record, field.value_start, field.value_end
        ):
            subjects.append(field)
    return subjects


def _is_subject(field: Field) -> bool:
    name = field.key.lower().rpartition(".")[2]
    if field.depth > MAX_SUBJECT_DEPTH:
        return False
    return name in (_TOP_LEVEL_KEYS if field.depth == 1 else _OUTCOME_KEYS) or bool(_TYPE_KEY.fullmatch(name))
