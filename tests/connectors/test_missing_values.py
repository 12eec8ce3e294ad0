"""Missing-value strings."""

import pyarrow as pa
import pytest

from stream_connectors.missing_values import MISSING_TEXT_VALUES, compute_missing_mask


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.large_string()], ids=str)
def test_none_is_missing_except_in_text_columns(arrow_type):
    values = pa.array(["N/A", "none", None, "0"], arrow_type)
    assert compute_missing_mask(values).to_pylist() == [True, True, True, False]
    assert compute_missing_mask(values, MISSING_TEXT_VALUES).to_pylist() == [True, False, True, False]
