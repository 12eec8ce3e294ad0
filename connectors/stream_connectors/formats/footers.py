"""Detect the footer of a spreadsheet: a totals row, and the statistics and notes below it."""

import re

import numpy as np
import pyarrow as pa

from stream_connectors.formats.patterns import NUMBER_PATTERN, STATISTIC_LABEL_PATTERN, TOTAL_LABEL_PATTERN
from stream_connectors.formats.type_inference import convert_cells

MAX_FOOTER_ROWS = 8
FOOTER_SCAN_ROWS = 50
"""A totals label that also occurs earlier within this many final rows is an ordinary value."""
_MIN_SUMMED_ROWS = 5
"""With fewer rows above it, a row may equal their sum by coincidence."""
_MAX_SUMMED_COLUMNS = 20
_ROUNDED_SUM_TOLERANCE = 1e-3
"""The relative error of a sum of rounded cells."""
_EXACT_SUM_TOLERANCE = 1e-12
"""The relative error of floating-point summation."""


def find_totals_row(
    rows: list[list[str]], column_types: list[str], decimal_separator: str | None
) -> list[str] | None:
    """Return the row near the end of a complete table that holds the sums of the rows above, or None."""
    numeric_columns = [
        j for j, column_type in enumerate(column_types) if column_type in ("integer", "number")
    ][:_MAX_SUMMED_COLUMNS]
    columns = [
        convert_cells(pa.array([row[j] for row in rows], pa.string()), "number", decimal_separator)
        for j in numeric_columns
    ]
    values = np.array([cells.to_numpy(False) for cells in columns if cells.type == pa.float64()]).T
    for row_index in range(max(len(values) - MAX_FOOTER_ROWS, _MIN_SUMMED_ROWS), len(values)):
        nonzero_mask = np.isfinite(values[row_index]) & (values[row_index] != 0)
        preceding_values = np.nan_to_num(values[:row_index, nonzero_mask], posinf=0, neginf=0)
        row_values = values[row_index, nonzero_mask]
        with np.errstate(over="ignore", invalid="ignore"):
            relative_errors = np.abs(preceding_values.sum(axis=0) / row_values - 1)
        relative_errors[np.abs(row_values) <= np.abs(preceding_values).max(axis=0)] = np.inf
        # Spreadsheets sum unrounded values, but an approximate match in one column may be coincidence.
        if (relative_errors < _ROUNDED_SUM_TOLERANCE).sum() > max(len(row_values) / 2, 1) or (
            len(row_values) and relative_errors.max() < _EXACT_SUM_TOLERANCE
        ):
            return rows[row_index]
    return None


def count_footer_rows(rows: list[list[str]], totals_row: list[str] | None) -> int:
    """Return how many of the final `rows` belong to the footer."""
    labels = [next(filter(None, row), "") for row in rows]
    totals_indices = (
        index
        for index, row in enumerate(rows)
        if row == totals_row or re.fullmatch(TOTAL_LABEL_PATTERN, labels[index])
    )
    footer_start = next(totals_indices, len(rows))
    is_footer = all(
        re.fullmatch(STATISTIC_LABEL_PATTERN, label)
        or not any(re.fullmatch(NUMBER_PATTERN, cell) for cell in row)
        for label, row in zip(labels[footer_start + 1 :], rows[footer_start + 1 :], strict=True)
    )
    return len(rows) - footer_start if is_footer and len(rows) - footer_start <= MAX_FOOTER_ROWS else 0
