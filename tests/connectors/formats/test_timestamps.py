"""Conversion of Arrow columns to epoch seconds."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from stream_connectors.formats.timestamps import convert_to_epoch_seconds

MIDNIGHT = datetime(2024, 3, 14, tzinfo=UTC)
SECONDS = int(MIDNIGHT.timestamp())


@pytest.mark.parametrize(
    "values",
    [
        pa.array([MIDNIGHT, None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([MIDNIGHT.date(), None]),
        *(pa.array([SECONDS * 1000**power, None]) for power in range(4)),
        pa.array([float(SECONDS), np.inf]),
        pa.array([f" {SECONDS}000 ", "n/a"]),
        pa.array(["2024-03-14T01:00:00+01:00", None], pa.string_view()),
        pa.array(["14 Mar 2024", "soon"]).dictionary_encode(),
        pa.array([b"2024-03-14", b"\xff"]),
    ],
    ids=lambda values: str(values.type),
)
def test_every_time_type_converts_to_epoch_seconds(values):
    np.testing.assert_array_equal(convert_to_epoch_seconds(values), [SECONDS, np.nan])


@pytest.mark.parametrize("values", [pa.nulls(1), pa.array([["2024-03-14"]]), pa.array([True])])
def test_other_types_convert_to_nan(values):
    assert np.isnan(convert_to_epoch_seconds(values)).tolist() == [True]
