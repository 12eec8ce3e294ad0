"""Codes, declared types, and types that later records contradict."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.settings import ModelConfig
from tests.kinds.table.test_encoder import X, create_encoder, make_sample_getter
from tests.samples import generate_three_blobs

CODES = 10_000 + np.arange(100) % 7 * 9000


def get_kinds(encoder):
    return {column.name: column.kind for column in encoder.encoding.columns}


@pytest.mark.parametrize(
    ("name", "values", "expected_kind"),
    [
        ("PostalCode", CODES, "category"),
        ("account_number", CODES, "category"),
        ("branch", [f"{code % 997:05}" for code in CODES], "category"),
        ("part", [f"{code}B" if row % 9 == 0 else str(code) for row, code in enumerate(CODES)], "category"),
        ("store_id", np.ones(100, int), "category"),
        ("fax", 2_125_550_000 + np.arange(100) * 977, None),
        ("lines_of_code", CODES, "number"),
        ("num_account", CODES, "number"),
        ("floor_no", np.arange(100) % 9, "number"),
        ("hour", [f"{row % 24:02}" for row in range(100)], "number"),
        ("salary", CODES, "number"),
        ("ratings", [[3, 4, 5] if row % 20 == 0 else [3] for row in range(100)], None),
    ],
)
def test_codes_are_distinguished_from_quantities(name, values, expected_kind):
    assert get_kinds(create_encoder({name: values, "x": X})).get(name) == expected_kind


@pytest.mark.parametrize(
    "types",
    [
        "salary=category, zip=number,n=number,y=ignore",
        {"salary": "category", "zip": "number", "n": "number", "y": "ignore"},
    ],
)
def test_declared_types_override_inference(types):
    encoder = create_encoder(
        {"salary": CODES, "zip": CODES, "n": np.arange(100), "x": X, "y": X}, types=types
    )
    assert get_kinds(encoder) == {"salary": "category", "zip": "number", "n": "number", "x": "number"}


def test_declared_number_rejects_a_code():
    encoder = create_encoder({"part": CODES, "x": X}, types="part=number")
    rejects = encoder.encode_records(pa.record_batch({"part": ["7", "7A"], "x": [1, 1]}), True).rejects
    assert [reject.at for reject in rejects] == [1]


@pytest.mark.parametrize(
    ("types", "message"),
    [("x=text", "number, category, ignore"), ("x", "COLUMN=TYPE"), ("x=number,x=ignore", "both")],
)
def test_invalid_types_raise_settings_error(types, message):
    with pytest.raises(SettingsError, match=message):
        ModelConfig.from_options(types=types)


def test_type_of_unknown_column_raises_input_error():
    with pytest.raises(InputError, match="no column named 'zipp'"):
        sc.cluster(pa.table({"zip": CODES, "x": X}), types="zipp=category")


@pytest.mark.parametrize("row_count", [1600, 2400], ids=["before_refit", "after_refit"])
@pytest.mark.parametrize(
    ("levels", "later_value"), [([100, 5000, *range(9000, 9030)], "X-17"), ([1, 2, 9], "refused")]
)
def test_contradicted_column_becomes_a_category_without_rejects(row_count, levels, later_value):
    table, truth = generate_three_blobs(row_count)
    values = [str(level) for level in np.random.default_rng(0).choice(levels, row_count)]
    values[1100::2] = [later_value] * len(values[1100::2])
    result = sc.cluster(table.append_column("item", [values]))
    assert result.records.rejected == 0
    assert adjusted_rand_score(truth, result.labels) > 0.99
    assert {type(cluster.centre["item"]) for cluster in result.clusters} == {str}


def test_category_that_proves_numeric_is_converted_at_refit():
    encoder = create_encoder({"amount": ["pending"] * 100, "x": X})
    amounts = ["pending"] * 100 + [f"{1.5 * row}" for row in range(900)]
    records = pa.record_batch({"amount": amounts, "x": np.tile(X, 10)})
    encoder.encode_records(records, True)
    encoder.refit_encoding(make_sample_getter(records))
    assert get_kinds(encoder)["amount"] == "number"
    assert encoder.encode_records(records, False).rejects == ()


def test_selected_list_of_strings_is_a_category():
    encoder = create_encoder({"tags": [["a"], ["a", "b"], [], None] * 25}, columns="tags")
    assert encoder.encoding.slot_names == ["tags=a", "tags=a, b"]
