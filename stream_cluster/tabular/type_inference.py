"""Inference of a column's type, and of whether to exclude it from clustering, from a sample."""

import math
import re
from collections import Counter
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Bools, Floats
from stream_cluster.tabular.cells import (
    compute_present_mask,
    factorize_categories,
    get_list_lengths,
    parse_lists,
    parse_vectors,
)
from stream_cluster.tabular.columns import (
    NUMBER_PATTERN,
    cast_to_text,
    decode_array,
    is_numeric_type,
    is_text_type,
    parse_numbers,
)
from stream_connectors.formats.timestamps import is_date_like

NUMBER = "number"
CATEGORY = "category"
VECTOR = "vector"
TIME = "time"
EMPTY = "empty"
UNSUPPORTED = "unfit"

MIN_INFERENCE_VALUES = 20
"""Fewer values than this can be distinct or consecutive by chance."""

MAX_INSPECTED_CATEGORIES = 200
MIN_MATCH_FRACTION = 0.8
"""The fraction of distinct values that must match a pattern, which tolerates some invalid cells."""
MIN_SINGLETON_FRACTION = 0.7
"""A column is mostly unique if more of its values than this occur only once."""
MAX_INVALID_VECTOR_FRACTION = 0.1
MIN_CODE_FRACTION = 0.02
MIN_CODE_COUNT = 3
"""Whole numbers are codes if this many of the cells, and this fraction, mix digits and letters."""
MIN_ZERO_PADDED_LENGTH = 4
"""Shorter numbers with a leading zero are often hours, days or months."""
MIN_SERIAL_NUMBER = 100
"""Under a name such as `order_no`, smaller numbers are more often a rank or a count."""
MIN_FREE_TEXT_WORDS = 5

_UUID_PATTERN = re.compile(r"\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?", re.IGNORECASE)
_TIME_OF_DAY_PATTERN = re.compile(r".{0,20}\b\d\d?:\d\d(:\d\d|$| ?[AP]M)")
_KEY_WORDS = {"id", "uid", "uuid", "guid", "pk"}
_CODE_WORDS = {"code", "cd", "zip", "zipcode", "postcode", "postal", "postalcode", "plz", "fips", "ssn"}
_CODE_WORDS |= {"sku", "upc", "ean", "gtin", "isbn", "barcode"}
_CODE_WORDS |= {"type", "category", "class", "group", "region", "status"}
"""As the last word of a name, each marks whole numbers as codes."""
_SERIAL_WORDS = {"no", "nr", "num", "number", "account", "acct", "key", "ref"}
_SERIAL_WORDS |= {"phone", "telephone", "tel", "mobile", "fax"}
_COUNT_WORDS = {"of", "per", "by", "in", "count", "n", "total"}
"""These turn a name such as `code` into that of a quantity: `lines_of_code`."""
_CODE_PATTERN = r"^\s*[\w/.-]*([A-Za-z][\w/.-]*\d|\d[\w/.-]*[A-Za-z]|\d[_/-]\d)[\w/.-]*\s*$"
_COUNTER_WORDS = {"", "index", "idx", "row", "rownum", "no", "nr", "seq", "key", "unnamed", "offset"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "epoch", "at", "created", "updated", "unix"}


class InferredType(NamedTuple):
    kind: str
    exclusion_reason: str | None = None
    """Why the column is excluded, unless the user selects it."""
    vector_length: int = 1

    @property
    def slot_count(self) -> int:
        """The slots of a new column. A nominal one gets a slot as each category appears."""
        return 0 if self.kind == CATEGORY else self.vector_length


def infer_type(name: str, values: pa.Array) -> InferredType:
    """Infer the type of a column from its name and a sample of its values."""
    if isinstance(values, pa.DictionaryArray) and is_text_type(values.type.value_type):
        return _infer_text_type(count_categories(values))  # declared categories, even if they are digits
    values = decode_array(values)
    if (lists := parse_lists(values)) is not None and (inferred_type := _infer_list_type(values, lists)):
        return inferred_type
    if pa.types.is_nested(values.type):
        return (
            InferredType(EMPTY)
            if values.null_count == len(values)
            else InferredType(UNSUPPORTED, "nested values")
        )
    numbers, error_mask = parse_numbers(values)
    numbers = numbers[np.isfinite(numbers)]
    non_numeric_count = 0 if error_mask is None else int(error_mask.sum())
    if not len(numbers) + non_numeric_count:
        return InferredType(EMPTY)
    if len(numbers) > non_numeric_count and not _is_ordinal_scale(numbers, non_numeric_count):
        if _has_code_cells(values, numbers, error_mask):
            return _infer_code_type(len(counts := count_categories(values)), counts.total(), CATEGORY)
        return _infer_numeric_type(_split_name(name), numbers)
    return _infer_text_type(count_categories(values))


def infer_type_from_first_value(values: pa.Array) -> InferredType:
    """Infer from the Arrow type and the first value only, so that the batch size has no effect."""
    if not isinstance(values, pa.DictionaryArray) or not is_text_type(values.type.value_type):
        values = decode_array(values)
    if is_numeric_type(values.type) or pa.types.is_duration(values.type):
        return InferredType(NUMBER if compute_present_mask(values).any() else EMPTY)
    if pa.types.is_nested(values.type):
        return infer_type("", values.filter(compute_present_mask(values))[:1])
    names, indices = factorize_categories(values)
    first_category = next(filter(None, map(names.__getitem__, indices)), None)
    if first_category is None:
        return InferredType(EMPTY)
    text = str(values[int((indices == names.index(first_category)).argmax())]).strip()
    if "." in text and re.match(NUMBER_PATTERN, text):
        return InferredType(NUMBER)
    inferred_type = _infer_text_type(Counter([first_category]))
    return InferredType(CATEGORY) if inferred_type.exclusion_reason == "free text" else inferred_type


def compute_code_mask(values: pa.Array) -> Bools:
    """Return which cells are one word of digits and letters, or of digits and separators."""
    if not is_text_type(values.type):
        return np.zeros(len(values), np.bool_)
    matches = pc.match_substring_regex(cast_to_text(values), _CODE_PATTERN)
    return np.asarray(matches.fill_null(False).to_numpy(zero_copy_only=False))


def count_categories(values: pa.Array) -> Counter[str]:
    """Return the frequency of each normalized category."""
    names, indices = factorize_categories(values)
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(indices, minlength=len(names)).tolist(), strict=True):
        if name is not None and count:
            counts[name] += count
    return counts


def is_mostly_unique(counts: Counter[str]) -> bool:
    """Return whether categories repeat too rarely to be useful for clustering."""
    return (
        counts.total() >= MIN_INFERENCE_VALUES
        and sum(n == 1 for n in counts.values()) > MIN_SINGLETON_FRACTION * counts.total()
    )


def _split_name(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()) or [name.strip("# ")]


def _is_ordinal_scale(numbers: Floats, non_numeric_count: int) -> bool:
    """Distinguish a scale such as 2, 3, 4, "more" from a numeric column with a few invalid cells."""
    return non_numeric_count >= max(3, len(numbers) / 10) and len(np.unique(numbers)) <= min(
        MIN_INFERENCE_VALUES, len(numbers) / 3
    )


def _has_code_cells(values: pa.Array, numbers: Floats, error_mask: Bools | None) -> bool:
    """Return whether the whole `numbers` of a text column stand beside codes such as `1042A` or `00501`."""
    if not is_text_type(values.type) or (numbers != np.abs(np.rint(numbers))).any():
        return False
    is_padded = pc.match_substring_regex(cast_to_text(values), rf"^0\d{{{MIN_ZERO_PADDED_LENGTH - 1},}}$")
    code_count = pc.sum(is_padded).as_py() or 0
    if error_mask is not None:
        code_count += np.count_nonzero(compute_code_mask(values) & error_mask)
    return bool(code_count >= max(MIN_CODE_COUNT, MIN_CODE_FRACTION * len(numbers)))


def _has_code_name(words: list[str], values: Floats) -> bool:
    if words[-1] in _KEY_WORDS or words[0] == "id":
        return True
    if _COUNT_WORDS.intersection(words) or words[0] in ("no", "num") or values.min() < 0:
        return False
    return words[-1] in _CODE_WORDS or (
        words[-1] in _SERIAL_WORDS and float(values.min()) >= MIN_SERIAL_NUMBER
    )


def _infer_code_type(distinct_count: int, value_count: int, identifier_kind: str) -> InferredType:
    """Codes are categories if they repeat, and otherwise identifiers."""
    if 1 < distinct_count == value_count or distinct_count > max(MIN_INFERENCE_VALUES, value_count / 2):
        return InferredType(identifier_kind, "identifiers")
    return InferredType(CATEGORY)


def _infer_list_type(values: pa.Array, lists: pa.Array) -> InferredType | None:
    lengths = get_list_lengths(lists)
    if not lengths.any():
        return InferredType(EMPTY)
    length = int(np.bincount(lengths[lengths > 0]).argmax())
    matrix, error_mask = parse_vectors(values, length)
    # Lists of mostly one number have a variable length, whereas a longer vector may have invalid cells.
    max_error_count = max(MAX_INVALID_VECTOR_FRACTION * np.count_nonzero(lengths), 1) if length > 1 else 0
    if error_mask.sum() <= max_error_count and np.isfinite(matrix[~error_mask]).any():
        return InferredType(VECTOR, vector_length=length)
    return InferredType(UNSUPPORTED, "lists, but not of equally many numbers") if lists is values else None


def _infer_numeric_type(words: list[str], values: Floats) -> InferredType:
    differences = np.diff(values)
    distinct_count = len(np.unique(values))
    if _is_epoch_column(words, values, differences, distinct_count):
        return InferredType(NUMBER, "timestamps")
    if (values != np.round(values)).any():
        return InferredType(NUMBER)
    if _has_code_name(words, values):
        return _infer_code_type(distinct_count, len(values), NUMBER)
    if 1 < distinct_count == len(values):
        has_counter_name = words[0] in _COUNTER_WORDS or words[-1] in _COUNTER_WORDS
        is_dense = np.ptp(values) < 1.1 * distinct_count  # rejected rows leave gaps
        if (has_counter_name and (is_dense or (differences > 0).all())) or (
            is_dense and distinct_count >= MIN_INFERENCE_VALUES
        ):
            return InferredType(NUMBER, "row numbers")
    return InferredType(NUMBER)


def _is_epoch_column(words: list[str], values: Floats, differences: Floats, distinct_count: int) -> bool:
    """Detect epoch times in s, ms, us or ns. Without a time word as name, they must be recent and sorted."""
    if values.min() <= 0:
        return False
    if "date" in words and values.min() > 20_000 and values.max() < 70_000:  # spreadsheet serial dates
        return True
    seconds = values / 1000.0 ** np.clip(round(math.log(values.max() / 1.5e9, 1000)), 0, 3)
    if _TIME_WORDS.intersection(words):
        return bool(seconds.min() > 3e8 and seconds.max() < 4.2e9)
    is_recent = seconds.min() > 1.2e9 and seconds.max() < 2.2e9 and np.ptp(seconds) < 2e8
    return bool(is_recent and distinct_count >= MIN_INFERENCE_VALUES and (differences >= 0).mean() > 0.95)


def _is_iso_timestamp(text: str) -> bool:
    """Only ISO times become a `TIME` column, since a column's encoding stores no day and month order."""
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return True


def _infer_text_type(counts: Counter[str]) -> InferredType:
    sample = list(counts)[:MAX_INSPECTED_CATEGORIES]
    if not sample:
        return InferredType(EMPTY)
    if sum(
        bool(is_date_like(text) or _TIME_OF_DAY_PATTERN.match(text)) for text in sample
    ) > MIN_MATCH_FRACTION * len(sample):
        is_iso = sum(_is_iso_timestamp(text) for text in sample) > MIN_MATCH_FRACTION * len(sample)
        return InferredType(TIME if is_iso else CATEGORY, "timestamps")
    is_varied = len(counts) > counts.total() / 2
    if is_varied and sum(bool(_UUID_PATTERN.fullmatch(text)) for text in sample) > MIN_MATCH_FRACTION * len(
        sample
    ):
        return InferredType(CATEGORY, "identifiers")
    mean_word_count = sum(len(text.split()) for text in sample) / len(sample)
    if is_mostly_unique(counts) or (is_varied and mean_word_count >= MIN_FREE_TEXT_WORDS):
        return InferredType(CATEGORY, "free text" if mean_word_count >= 2 else "identifiers")
    return InferredType(CATEGORY)
