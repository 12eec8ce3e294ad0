"""The strings that denote a missing value. Matching is exact: strip whitespace first."""

from collections.abc import Set

import pyarrow as pa

from stream_connectors.formats.patterns import expand_letter_cases

MISSING_TEXT_VALUES = frozenset(
    {
        *("", "?", "-", "--", "–", "—", "\\N", "NA", "NaN", "nan", "NaT", "<NA>", "#N/A", "#NA", "(null)"),
        *expand_letter_cases("null", "n/a", "n.a."),
    }
)
"""Missing in any column, including text and categories."""
MISSING_VALUES = MISSING_TEXT_VALUES | {
    *expand_letter_cases("none", "nil", "na", "nan", "missing", "unknown", "undefined"),
    *(".", "..", "...", "-nan", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NULL!", "#NV"),
}
"""Missing in a numeric, temporal or boolean column. In a text column, `none` can be a category."""


def compute_missing_mask(values: pa.Array, missing_values: Set[str] = MISSING_VALUES) -> pa.Array:
    """Return a boolean array without nulls: true where a string is null or in `missing_values`."""
    import pyarrow.compute as pc

    return pc.is_in(values, pa.array([*missing_values, None], values.type))


def replace_missing_with_null(values: pa.Array, missing_values: Set[str] = MISSING_VALUES) -> pa.Array:
    """Return the string array `values` with null in place of each of `missing_values`."""
    import pyarrow.compute as pc

    min_length = pc.min(pc.binary_length(values)).as_py() or 0
    if min_length > max(len(text.encode()) for text in missing_values):
        return values  # avoids hashing long strings
    missing_mask = compute_missing_mask(values, missing_values)
    return pc.if_else(missing_mask, None, values) if missing_mask.true_count > values.null_count else values
