"""Detection of documents in a stream's initial records.

This module uses no kernels, since every run may call it.
"""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.kinds.columns import has_text_column, select_candidate_columns
from stream_cluster.kinds.logs.detection import is_log_table
from stream_cluster.kinds.options import find_changed_option
from stream_cluster.settings import ModelConfig, get_option_specs
from stream_cluster.tabular.columns import cast_to_text, decode_array, is_numeric_type, is_text_type
from stream_connectors import TEXT_COLUMN
from stream_connectors.web.prose_detection import MAX_SAMPLED_CHARACTERS, is_prose

MAX_SAMPLED_VALUES = 200
MIN_MEAN_WORD_COUNT = 3
"""Shorter values are names or categories."""
MIN_LINE_COUNT = 20
"""Fewer lines are insufficient to distinguish prose from a log."""
WORDS_PER_MEASUREMENT = 3
"""The weight of a non-integer numeric column against a text column's words. Other columns weigh 1."""

# In scripts without spaces, a word is two CJK characters or four Southeast Asian ones.
_WORD_PATTERN = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff]{4}|[\u3040-\u9fff]{2}|[^\s\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]+"
)
_METADATA_COLUMN_NAMES = {
    "id",
    "url",
    "link",
    "uri",
    "href",
    "file",
    "title",
    "headline",
    "subject",
    "date",
    "time",
}
MAX_CATEGORY_COUNT = 50
"""A column with more distinct values in the sample is not categorical."""
MAX_RARE_WORD_COUNT = 2
"""A word with at most this many occurrences is masked as a possible log parameter."""
MIN_UNIT_EMBEDDING_DIMENSIONS = 33
MAX_UNIT_NORM_ERROR = 0.02
MIN_RAW_EMBEDDING_DIMENSIONS = 256
MAX_RAW_NORM_RATIO = 2
"""Embeddings that are not normalized have that many dimensions, and most norms within this ratio."""


def matches_stream(config: ModelConfig, initial_records: pa.RecordBatch) -> bool:
    """Return whether an option names text to cluster, or the records are mainly prose or embeddings."""
    if config.text or config.embed:
        return True
    if TEXT_COLUMN in initial_records.schema.names:
        return is_document_column(initial_records[TEXT_COLUMN])
    candidates = select_candidate_columns(config, initial_records)
    if is_embedding_table(config, candidates):
        return True
    if not (has_text_column(candidates) and (text_column := find_main_text_column(candidates))):
        return False
    if not config.columns and is_log_table(initial_records):
        return is_document_column(initial_records[text_column])
    return is_dominant_text_column(candidates, text_column)


def is_embedding_table(config: ModelConfig, candidates: pa.RecordBatch) -> bool:
    """Return whether `candidates` are embeddings and at most their keys, and no option asks for a table."""
    vector_columns = [values for values in candidates.columns if _is_embedding_column(values)]
    if len(vector_columns) != 1:
        return False
    table_options = [name for name, spec in get_option_specs(ModelConfig).items() if "docs" not in spec.kinds]
    if config.metric == "manhattan" or find_changed_option(
        config, [*table_options, "recluster", "linkage", "radius"]
    ):
        return False
    return sum(not _is_key_column(values) for values in candidates.columns) == 1


def _is_embedding_column(values: pa.Array) -> bool:
    list_types = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    if not (isinstance(values.type, list_types) and pa.types.is_floating(values.type.value_type)):
        return False
    values = values.drop_null()[:MAX_SAMPLED_VALUES]
    lengths = pc.list_value_length(values).to_numpy()
    if (length := int(np.bincount(lengths, minlength=1).argmax())) < MIN_UNIT_EMBEDDING_DIMENSIONS:
        return False
    flat_values = values.filter(lengths == length).flatten().cast(pa.float64())
    vectors = np.nan_to_num(flat_values.to_numpy(zero_copy_only=False), posinf=0, neginf=0).reshape(
        -1, length
    )
    norms = np.hypot.reduce(vectors, axis=1)
    if not norms.any():
        return False
    low, high = np.quantile(norms[norms > 0], [0.1, 0.9])
    if max(1 - low, high - 1) <= MAX_UNIT_NORM_ERROR:
        return True
    is_centered = (vectors < 0).sum() > (vectors > 0).sum() / 2
    return bool(length >= MIN_RAW_EMBEDDING_DIMENSIONS and high <= MAX_RAW_NORM_RATIO * low and is_centered)


def _is_key_column(values: pa.Array) -> bool:
    """Return whether `values` are empty, or distinct texts, or increasing integers: no feature of a table."""
    values = decode_array(values).drop_null()
    if pa.types.is_integer(values.type):
        return bool((values.to_numpy()[1:] > values.to_numpy()[:-1]).all())
    return not len(values) or (is_text_type(values.type) and len(values.unique()) == len(values))


def compute_mean_word_count(values: pa.Array) -> float:
    texts = _sample_texts(values)
    return sum(len(_WORD_PATTERN.findall(text)) for text in texts) / max(len(texts), 1)


def find_main_text_column(records: pa.RecordBatch) -> str | None:
    """Return the name of the non-categorical prose column with the most words per record, or None."""
    word_counts = {}
    for name, values in zip(records.schema.names, records.columns, strict=True):
        if is_text_type(decode_array(values).type):
            texts = _sample_texts(values)
            is_diverse = len(set(texts)) > min(len(texts) / 2, MAX_CATEGORY_COUNT)
            if (
                is_diverse
                and compute_mean_word_count(values) >= MIN_MEAN_WORD_COUNT
                and (is_prose(texts) or _is_web_page_text(name, records))
            ):
                word_counts[name] = compute_mean_word_count(values) * (1 - values.null_count / len(values))
    return max(word_counts, key=word_counts.__getitem__, default=None)


def is_dominant_text_column(records: pa.RecordBatch, name: str) -> bool:
    """Return whether column `name` has enough words to outweigh the table's other columns."""
    other_fields = [
        field
        for field in records.schema
        if field.name != name and field.name.lower() not in _METADATA_COLUMN_NAMES
    ]
    measurement_count = sum(
        is_numeric_type(field.type) and not pa.types.is_integer(field.type) for field in other_fields
    )
    values = records[name]
    mean_word_count = compute_mean_word_count(values) * (1 - values.null_count / len(values))
    return (
        _is_web_page_text(name, records)
        or mean_word_count
        >= MIN_MEAN_WORD_COUNT + len(other_fields) + (WORDS_PER_MEASUREMENT - 1) * measurement_count
    )


def is_document_column(lines: pa.Array) -> bool:
    """Return whether `lines` are prose, and too diverse to come from a few log templates."""
    texts = _sample_texts(lines)
    if (
        len(texts) < MIN_LINE_COUNT
        or not is_prose(texts)
        or compute_mean_word_count(lines) < MIN_MEAN_WORD_COUNT
    ):
        return False
    tokenized_lines = [_WORD_PATTERN.findall(text.lower()) for text in texts]
    word_counts = Counter(word for line in tokenized_lines for word in line)
    # Masking rare words reduces log lines to a few templates, whereas sentences remain distinct.
    templates = {
        tuple(word if word_counts[word] > MAX_RARE_WORD_COUNT else "" for word in line)
        for line in tokenized_lines
    }
    prefixes = {tuple(line[:2]) for line in tokenized_lines}
    return len(templates) > len(set(texts)) / 2 > len(texts) / 4 and len(prefixes) > len(texts) / 3


def _is_web_page_text(name: str, records: pa.RecordBatch) -> bool:
    return name == "text" and {"title", "url"} <= {*records.schema.names}


def _sample_texts(values: pa.Array) -> list[str]:
    """Return up to `MAX_SAMPLED_VALUES` evenly spaced, non-empty values, truncated and decoded."""
    binary_values = cast_to_text(values).view(pa.large_binary()).drop_null()
    sampled_values = binary_values[:: len(binary_values) // MAX_SAMPLED_VALUES + 1].to_pylist()
    return [
        text
        for value in sampled_values
        if (text := value[:MAX_SAMPLED_CHARACTERS].decode(errors="ignore").strip())
    ]
