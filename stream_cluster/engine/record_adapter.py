"""Convert or reject the records that lack the columns of the stream, so that none is skipped (law 8).

A record is *foreign* if it has no value in the encoder's input columns, but has one in a column that the
stream's initial records lack. Each decision depends on one record only, never on its batch.
"""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools, Ints
from stream_cluster.kinds.base import TEXT_INPUT
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import cast_to_text, decode_array, get_column, is_text_type
from stream_connectors import TEXT_COLUMN, Batch, Reject
from stream_connectors.formats.text_output import encode_json_objects

TEXT_COLUMN_NAMES = (TEXT_COLUMN, "text", "message", "msg", "body", "content")
"""A foreign record's value in the first of these columns is its text as a document."""
MAX_DISPLAYED_COLUMNS = 20
"""Keeps error messages short for wide tables."""
BLANK_INPUT_CAUSE = "the clustered columns are empty"


class RecordAdapter(NamedTuple):
    """Fits batches to one encoder."""

    config: ModelConfig
    kind_name: str
    input_columns: dict[str, str]
    initial_columns: Collection[str]
    initial_partitions: Collection[str]
    """A table's encoder adds the new columns of these partitions, so only their lines of text are foreign."""

    def compute_foreign_mask(self, batch: Batch) -> Bools:
        names = [name for name in self._get_content_columns(batch) if name not in self.initial_columns]
        if self.kind_name == "table" and batch.partition in self.initial_partitions:
            names = [name for name in names if name == TEXT_COLUMN]
        return self._compute_unread_mask(batch, names)

    def adapt_batch(self, batch: Batch) -> Batch:
        """Return `batch` with each foreign record converted to a log line or a document, or rejected."""
        batch = self._flatten_text_columns(batch)
        if self.kind_name == "logs":
            rows = np.flatnonzero(self._compute_unread_mask(batch, self._get_content_columns(batch)))
            return self._insert_texts(batch, rows, self.format_records(batch.records, rows))
        if not len(rows := np.flatnonzero(self.compute_foreign_mask(batch))):
            return batch
        if self.kind_name == "docs" and set(self.input_columns.values()) == {TEXT_INPUT}:
            texts = _extract_texts(batch.records.take(rows))
            text_mask = np.array([text is not None for text in texts])
            batch = self._insert_texts(batch, rows[text_mask], list(filter(None, texts)))
            rows = rows[~text_mask]
        cause = f"has none of this stream's columns ({format_column_names(self.input_columns)})"
        return replace(batch, rejects=tuple(sorted([*batch.rejects, *self.reject_rows(batch, rows, cause)])))

    def reject_unencoded_rows(self, batch: Batch, rows: Ints) -> list[Reject]:
        """Return a reject for each of `rows`, which the encoder has left out, that has any content.

        A document with a missing or zero embedding stays skipped, which is released behavior.
        """
        text_names = [name for name, input_type in self.input_columns.items() if input_type == TEXT_INPUT]
        if not len(rows) or (self.kind_name == "docs" and not text_names):
            return []
        records = batch.records.take(rows)
        excluded_names = {*self.input_columns, *self.config.ignore}
        other_names = [name for name in records.schema.names if name not in excluded_names]
        text_mask = compute_content_mask(records, text_names)
        other_mask = compute_content_mask(records, other_names) & ~text_mask
        return [
            *self.reject_rows(batch, rows[text_mask], "the text has no word that can be clustered"),
            *self.reject_rows(batch, rows[other_mask], BLANK_INPUT_CAUSE),
        ]

    def reject_rows(self, batch: Batch, rows: Ints, cause: str) -> list[Reject]:
        texts = self.format_records(batch.records, rows)
        return [Reject(row, cause, text) for row, text in zip(rows.tolist(), texts, strict=True)]

    def add_texts(self, batch: Batch, rejects: list[Reject]) -> list[Reject]:
        """Return `rejects` with the whole record as the text of each, instead of the invalid cell."""
        texts = self.format_records(batch.records, np.array([reject.at for reject in rejects], np.int64))
        return [reject._replace(text=text) for reject, text in zip(rejects, texts, strict=True)]

    def format_records(self, records: pa.RecordBatch, rows: Ints) -> list[str]:
        return format_records(records, rows, self.config.ignore)

    def _get_content_columns(self, batch: Batch) -> list[str]:
        excluded_names = {*self.input_columns, *self.config.ignore, *self.config.role_columns}
        return [name for name in batch.records.schema.names if name not in excluded_names]

    def _compute_unread_mask(self, batch: Batch, names: list[str]) -> Bools:
        """Return which records have content in the columns `names`, and no value in an input column."""
        mask = np.full(len(batch), bool(names and self.input_columns))
        for name in self.input_columns:
            if not mask.any():
                return mask
            values = get_column(batch.records, name)
            mask &= np.asarray(values.is_null()) if values.null_count else False
        mask[[*(reject.at for reject in batch.rejects), *batch.skipped]] = False
        if mask.any():
            mask[mask] = compute_content_mask(batch.records.filter(mask), names)
        return mask

    def _flatten_text_columns(self, batch: Batch) -> Batch:
        """Convert a text column that holds lists or maps to their JSON."""
        for name, input_type in self.input_columns.items():
            if input_type == TEXT_INPUT and pa.types.is_nested(
                (values := get_column(batch.records, name)).type
            ):
                batch = _set_column(batch, name, cast_to_text(values))
        return batch

    def _insert_texts(self, batch: Batch, rows: Ints, texts: list[str]) -> Batch:
        if not len(rows):
            return batch
        name = list(self.input_columns)[-1]
        values = cast_to_text(get_column(batch.records, name)).view(pa.large_binary())
        replacements = pa.array([text.encode(errors="replace") for text in texts], pa.large_binary())
        values = pc.replace_with_mask(values, np.isin(np.arange(len(batch)), rows), replacements)
        return _set_column(batch, name, values)


def compute_content_mask(records: pa.RecordBatch, names: Iterable[str]) -> Bools:
    """Return which records have a value that is neither null nor blank in one of the columns `names`."""
    mask = np.zeros(len(records), np.bool_)
    for name in names:
        values = decode_array(get_column(records, name))
        if is_text_type(values.type):
            has_text = pc.match_substring_regex(cast_to_text(values).view(pa.large_binary()), r"\S")
            mask |= np.asarray(has_text.fill_null(False))
        else:
            mask |= ~np.asarray(values.is_null(nan_is_null=True))
    return mask


def format_records(records: pa.RecordBatch, rows: Ints, ignored_columns: Collection[str]) -> list[str]:
    """Return each of `rows` whole: its line of text, or else a JSON object of its values."""
    if not len(rows):
        return []
    records = records.take(rows)
    lines = _decode_texts(get_column(records, TEXT_COLUMN))
    field_indices = [
        index
        for index, name in enumerate(records.schema.names)
        if name != TEXT_COLUMN and name not in ignored_columns and records[index].null_count < len(records)
    ]
    if not field_indices:
        return [line or "" for line in lines]
    objects = map(json.loads, encode_json_objects(records.select(field_indices), "").to_pylist())
    return [
        line
        or json.dumps(
            {name: value for name, value in fields.items() if value is not None}, ensure_ascii=False
        )
        for line, fields in zip(lines, objects, strict=True)
    ]


def format_column_names(names: Collection[str]) -> str:
    suffix = ", ..." if len(names) > MAX_DISPLAYED_COLUMNS else ""
    return ", ".join(list(names)[:MAX_DISPLAYED_COLUMNS]) + suffix


def _decode_texts(values: pa.Array) -> list[str | None]:
    texts = cast_to_text(values).view(pa.large_binary()).to_pylist()
    return [text.decode(errors="replace").rstrip("\r\n") or None if text else None for text in texts]


def _extract_texts(records: pa.RecordBatch) -> list[str | None]:
    texts: list[str | None] = [None] * len(records)
    for name in TEXT_COLUMN_NAMES:
        if is_text_type((values := decode_array(get_column(records, name))).type):
            texts = [text or other for text, other in zip(texts, _decode_texts(values), strict=True)]
    return texts


def _set_column(batch: Batch, name: str, values: pa.Array) -> Batch:
    index = batch.records.schema.get_field_index(name)
    records = batch.records
    return replace(
        batch,
        records=records.append_column(name, values) if index < 0 else records.set_column(index, name, values),
    )
