"""Selection, extraction and truncation of a document's text, title and URL columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.schema import stored
from stream_cluster.errors import InputError
from stream_cluster.kinds.documents.detection import compute_mean_word_count, find_main_text_column
from stream_cluster.kinds.documents.markup import strip_markup
from stream_cluster.kinds.documents.tokenizer import tokenize_texts
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular.columns import (
    cast_to_text,
    decode_array,
    get_column,
    get_text_buffers,
    is_text_type,
)

TITLE_COLUMN_NAMES = ("title", "headline", "subject")
URL_COLUMN_NAMES = ("url", "link", "uri", "href")
MAX_RETAINED_TEXT_BYTES = 2048
"""Per text column of a sampled document."""
MAX_TITLE_BYTES = 256
MAX_URL_BYTES = 1024
MAX_DISPLAYED_CHARS = 120
PREFIX_BYTES = 128
"""The length of the prefix that is checked for terms before a text is truncated."""
MIN_PREFIX_TERMS = 2
"""A single term may be a truncated stop word."""
MIN_MARKUP_ONLY_RECORDS = 20
"""Fewer initial records cannot show that a column holds only markup or links, which are then its terms."""


@stored("documents.columns")
@dataclass(frozen=True)
class DocumentColumns:
    """The names of the columns that make up a document."""

    text_columns: tuple[str, ...]
    """Concatenated to form the text that is clustered."""
    title_column: str | None
    url_column: str | None
    strips_markup: bool = True
    """False if the text consists of markup or links, and in a state of format 1, which learned them."""

    @classmethod
    def from_records(
        cls, config: ModelConfig, initial_records: pa.RecordBatch, has_vectors: bool = False
    ) -> DocumentColumns:
        """Select the columns from `config`, or else by their names and contents. Vectors need no text."""
        excluded_columns = {*config.ignore, *config.role_columns}
        candidate_columns = [
            name
            for name in initial_records.schema.names
            if is_text_type(decode_array(initial_records[name]).type)
        ]

        def find_column(preferred_names: tuple[str, ...]) -> str | None:
            matches = (
                name
                for preferred_name in preferred_names
                for name in candidate_columns
                if name.lower() == preferred_name
            )
            return next((name for name in matches if name not in config.ignore), None)

        title_column = find_column(TITLE_COLUMN_NAMES)
        url_column = find_column(URL_COLUMN_NAMES)
        text_columns = [config.text] if config.text else []
        text_columns += [
            name for name in config.columns if name in candidate_columns and name not in text_columns
        ]
        if not text_columns:
            eligible_columns = [
                name for name in candidate_columns if name not in excluded_columns and name != url_column
            ]
            if has_vectors and all(
                compute_mean_word_count(initial_records[name]) <= 1 for name in eligible_columns
            ):
                keys = [name for name in (title_column, config.id, *eligible_columns) if name]
                return cls((), keys[0] if keys else None, url_column)
            if not eligible_columns:
                raise InputError(
                    f"no text column among {initial_records.schema.names}: select one with --text"
                )
            main_column = find_main_text_column(initial_records.select(eligible_columns)) or max(
                eligible_columns, key=lambda name: compute_mean_word_count(initial_records[name])
            )
            text_columns = [
                name
                for name in dict.fromkeys((title_column, main_column))
                if name and name in eligible_columns
            ]
        for name in text_columns:
            if name not in candidate_columns and initial_records[name].null_count < len(initial_records):
                raise InputError(
                    f"text column {name!r} must have a string type, got {initial_records[name].type}"
                )
        columns = cls(tuple(text_columns), title_column, url_column)
        verbatim_columns = replace(columns, strips_markup=False)
        stripped_count, verbatim_count = (
            np.count_nonzero(
                tokenize_texts(option.extract_text(initial_records)).term_frequencies.row_lengths
            )
            for option in (columns, verbatim_columns)
        )
        is_markup_only = verbatim_count >= MIN_MARKUP_ONLY_RECORDS and stripped_count < verbatim_count / 10
        return verbatim_columns if is_markup_only else columns

    def extract_text(self, records: pa.RecordBatch) -> pa.Array:
        """Return the text columns joined by newlines, as a binary array."""
        texts = [self._read_column(records, name) for name in self.text_columns]
        if len(texts) <= 1:
            return texts[0] if texts else _get_binary_column(records, None)
        return pc.binary_join_element_wise(
            *texts, pa.scalar(b"\n", pa.large_binary()), null_handling="replace"
        )

    def truncate_records(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Return only the document's columns, truncated to their byte limits."""
        byte_limits = {self.url_column: MAX_URL_BYTES, self.title_column: MAX_TITLE_BYTES} | dict.fromkeys(
            self.text_columns, MAX_RETAINED_TEXT_BYTES
        )
        columns = {
            name: _truncate_texts(self._read_column(records, name), max_bytes, name in self.text_columns)
            for name, max_bytes in byte_limits.items()
            if name
        }
        return pa.record_batch(columns) if columns else records.select([])

    def format_examples(self, records: pa.RecordBatch) -> list[Any]:
        """Return each record's `title` (or the start of its text), and its `url` unless truncated."""
        texts, titles, urls = (
            [" ".join((value or b"").decode(errors="ignore").split()) for value in values.to_pylist()]
            for values in (
                self.extract_text(records),
                self._read_column(records, self.title_column),
                _get_binary_column(records, self.url_column),
            )
        )
        return [
            {"title": _shorten_title(title or text)}
            | ({"url": url} if 0 < len(url.encode()) < MAX_URL_BYTES else {})
            for text, title, url in zip(texts, titles, urls, strict=True)
        ]

    def _read_column(self, records: pa.RecordBatch, name: str | None) -> pa.Array:
        values = _get_binary_column(records, name)
        return strip_markup(values) if self.strips_markup and name != self.url_column else values


def _shorten_title(text: str) -> str:
    return text if len(text) <= MAX_DISPLAYED_CHARS else text[:MAX_DISPLAYED_CHARS].rstrip() + "…"


def _get_binary_column(records: pa.RecordBatch, name: str | None) -> pa.Array:
    """Return column `name` as a binary array, which is all null if the column is absent or nested."""
    values = decode_array(get_column(records, name)) if name else pa.nulls(len(records))
    if pa.types.is_nested(values.type):
        values = pa.nulls(len(values))
    return cast_to_text(values).view(pa.large_binary())


def _truncate_texts(texts: pa.Array, max_bytes: int, skip_to_first_term: bool) -> pa.Array:
    """Truncate each of `texts` to `max_bytes`."""
    oversized_rows = np.flatnonzero(np.diff(get_text_buffers(texts)[1]) > max_bytes)
    if not len(oversized_rows):
        return texts
    truncated_texts = pc.binary_slice(texts, 0, max_bytes)
    if not skip_to_first_term:
        return truncated_texts
    # A text with no terms in its prefix is retained from its first term, or it would become empty.
    prefixes = pc.binary_slice(truncated_texts.take(oversized_rows), 0, PREFIX_BYTES)
    shifted_rows = oversized_rows[tokenize_texts(prefixes).term_frequencies.row_lengths < MIN_PREFIX_TERMS]
    if not len(shifted_rows):
        return truncated_texts
    term_frequencies, term_offsets = tokenize_texts(texts.take(shifted_rows))
    first_term_offsets = np.where(
        term_frequencies.row_lengths > 0, np.append(term_offsets, 0)[term_frequencies.row_offsets[:-1]], 0
    )
    shifted_texts = [
        texts[row].as_py()[offset : offset + max_bytes]
        for row, offset in zip(shifted_rows, first_term_offsets, strict=True)
    ]
    return pc.replace_with_mask(
        truncated_texts,
        np.isin(np.arange(len(texts)), shifted_rows),
        pa.array(shifted_texts, pa.large_binary()),
    )
