"""The table encoder, and the descriptions of a table's clusters."""

import uuid
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stream_cluster as sc
from stream_cluster.core.points import Sample
from stream_cluster.core.serialization import dump, load
from stream_cluster.errors import InputError
from stream_cluster.kinds.table.encoder import TableEncoder
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular import slot_allocation
from stream_cluster.tabular.cells import normalize_category
from stream_connectors.schema import from_dicts

RNG = np.random.default_rng(0)
X = RNG.standard_normal(100)


def create_encoder(columns, /, **options):
    return TableEncoder(ModelConfig.from_options(**options), pa.record_batch(columns))


def encode_vectors(encoder, columns, learn=False):
    return encoder.encode_records(pa.record_batch(columns), learn).points.vectors


def get_column_names(encoder):
    return [column.name for column in encoder.encoding.columns]


def make_sample_getter(records):
    count = len(records)
    return lambda: Sample(records, np.arange(count), np.ones(count), np.full(count, np.nan), True)


def pad_columns(matrix, column_count):
    return np.pad(matrix, [(0, 0), (0, column_count - matrix.shape[1])])


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", np.arange(100), "row numbers"),
        ("n", RNG.permutation(100) + 500, "row numbers"),
        ("index", np.arange(100) * 7, "row numbers"),
        ("customerId", RNG.permutation(10**6)[:100], "identifiers"),
        ("key", [str(uuid.UUID(int=int(n) << 64)) for n in RNG.permutation(10**6)[:100]], "identifiers"),
        ("mail", [f"user{n}@example.org" for n in range(100)], "identifiers"),
        ("when", [datetime(2024, 1, 1) + timedelta(hours=n) for n in range(100)], "timestamps"),
        ("when", [f"{n % 3 + 1:02}/02/2024" for n in range(100)], "timestamps"),
        ("day", [f"{n % 3 + 1} Mar 2024" for n in range(100)], "timestamps"),
        ("t", 1.7e12 + np.cumsum(RNG.integers(1, 9000, 100)), "timestamps"),
        ("created_at", 1.7e9 + RNG.integers(1, 10**6, 100), "timestamps"),
        ("Order Date", 45_000 + RNG.integers(0, 300, 100), "timestamps"),
        ("remark", [f"parcel {n} came late" for n in range(100)], "free text"),
        ("tags", [["a", "b"][: n % 3] for n in range(100)], "lists"),
    ],
)
def test_non_feature_column_is_excluded_with_a_notice(name, values, reason):
    encoder = create_encoder({name: values, "x": X})
    assert get_column_names(encoder) == ["x"]
    assert reason in encoder.notices[0] and name in encoder.notices[0]


@pytest.mark.parametrize(
    "values",
    [np.sort(X), np.sort(X) + 1e9, np.sort(RNG.integers(0, 90, 100)), RNG.permutation(10**6)[:100]],
)
def test_sorted_or_integer_feature_is_retained(values):
    assert get_column_names(create_encoder({"v": values, "x": X})) == ["v", "x"]


def test_explicitly_selected_column_is_retained():
    days = [datetime(2024, 1, 1) + timedelta(days=n) for n in range(100)]
    for when in (days, [day.isoformat() for day in days]):
        columns = {"n": np.arange(100), "when": when, "x": X}
        actual = encode_vectors(create_encoder(columns, columns="n,when", scale="none"), columns)
        assert (actual[1] - actual[0]).tolist() == [1, 86400]


def test_table_without_features_is_refused_with_the_reason():
    with pytest.raises(InputError, match="as identifiers: mail"):
        create_encoder({"mail": [f"user{n}@example.org" for n in range(100)]})


def test_missing_number_is_imputed_from_a_similar_record():
    offsets = np.arange(100) % 2 * 50.0
    encoder = create_encoder({"x": X + offsets, "y": X[::-1] + offsets + 1000})
    actual = encode_vectors(encoder, {"x": [0.0, 50, 50, 0], "y": [None, np.nan, np.inf, -np.inf]})
    assert encoder.encoding.unscale_vectors(actual)[:, 1] == pytest.approx([1000, 1050, 1050, 1000], abs=3)


def test_imputation_uses_categories():
    encoder = create_encoder({"kg": X + np.arange(100) % 2 * 500, "kind": ["cat", "cow"] * 50})
    actual = encode_vectors(encoder, {"kind": ["cow", "cat"]})
    assert encoder.encoding.unscale_vectors(actual)[:, 0] == pytest.approx([500, 0], abs=3)


def test_non_numeric_cell_is_rejected_and_empty_record_is_skipped():
    encoder = create_encoder({"x": X, "y": X})
    encoded = encoder.encode_records(
        pa.record_batch({"x": ["1", "oops", "NA", " 2 "], "y": [1, 1, None, None]}), True
    )
    assert encoded.valid_mask.tolist() == [True, False, False, True]
    assert [tuple(reject) for reject in encoded.rejects] == [(1, "x is not a number", "oops")]


def test_booleans_and_grades_are_nominal():
    encoder = create_encoder({"on": [True, False] * 50, "doors": ["2", "3", "4", "5more"] * 25})
    assert encoder.encoding.slot_names == [
        *("doors=2", "doors=3", "doors=4", "doors=5more", "on=false", "on=true")
    ]
    assert encode_vectors(encoder, {"on": ["TRUE"], "doors": [3.0]}).tolist() == [[0, 1, 0, 0, 0, 1]]


def test_encoding_is_independent_of_arrow_types_and_column_order():
    colors = ["red", None, "blue", "red"] * 25
    counts = [1, 5, None, 9] * 25
    lists = [[1.5, 2], [0, 4]] * 50
    reference_columns = {"colour": colors, "count": counts, "v": lists}
    expected = encode_vectors(create_encoder(reference_columns), reference_columns)
    count_texts = [None if count is None else str(count) for count in counts]
    for name, values in [
        ("colour", pa.array(colors).dictionary_encode()),
        ("colour", pa.array(colors, pa.string_view())),
        ("colour", pa.array(colors, pa.string_view()).dictionary_encode()),
        ("colour", pa.array([f" {color or ''}".encode() for color in colors])),
        ("count", pa.array(counts, pa.uint8())),
        ("count", pa.array(counts, pa.float32())),
        ("count", pa.array(counts).dictionary_encode()),
        ("count", pa.array([text and Decimal(text) for text in count_texts])),
        ("count", pa.array([text or "n/a" for text in count_texts], pa.string_view())),
        ("v", pa.array(lists, pa.list_(pa.float32(), 2))),
        ("v", pa.array(lists, pa.large_list(pa.float64()))),
        ("v", pa.array(map(str, lists))),
    ]:
        columns = dict(reversed((reference_columns | {name: values}).items()))
        np.testing.assert_array_equal(encode_vectors(create_encoder(columns), columns), expected)


def test_list_of_another_length_is_rejected():
    encoder = create_encoder({"v": RNG.standard_normal((100, 3)).tolist(), "x": X})
    encoded = encoder.encode_records(pa.record_batch({"v": [[1, 2, 3], [1], None], "x": [1, 1, 1]}), True)
    assert [tuple(reject)[:2] for reject in encoded.rejects] == [(1, "v is not a list of 3 numbers")]
    assert len(encoded.points) == 2


def test_nested_fields_are_columns():
    encoder = create_encoder({"at": [{"x": x, "y": x} for x in X], "meta": [{"x": 1}] * 100}, ignore="meta")
    assert get_column_names(encoder) == ["at.x", "at.y"]


def generate_evolving_records():
    rng = np.random.default_rng(1)
    for row in range(400):
        record = {"x": row % 7 + (rng.random() if row > 150 else 0), "c": f"c{rng.integers(1 + row // 30)}"}
        record["blank"] = rng.normal(5000, 900) if row > 200 else None
        if row > 120 and row % 2:
            record |= {"late": f"l{rng.integers(row // 50)}", "tag": f"t{row}"}
        yield {name: value for name, value in record.items() if rng.random() > 0.1}


@given(st.sets(st.integers(101, 399), max_size=8))
def test_late_columns_and_categories_are_independent_of_batches_and_restarts(boundaries):
    records = list(generate_evolving_records())

    def encode_in_batches(bounds):
        encoder = TableEncoder(ModelConfig(), from_dicts(records[:100]))
        chunks = []
        for start, stop in zip([0, *bounds], [*bounds, 400], strict=True):
            chunks.append(encoder.encode_records(from_dicts(records[start:stop]), True).points.vectors)
            encoder = load(dump(encoder))
        return encoder, np.vstack([pad_columns(chunk, encoder.encoding.dimension_count) for chunk in chunks])

    reference_encoder, expected = encode_in_batches([])
    batched_encoder, actual = encode_in_batches(sorted(boundaries))
    np.testing.assert_array_equal(actual, expected)
    assert (batched_encoder.notices, batched_encoder.encoding.slot_names) == (
        reference_encoder.notices,
        reference_encoder.encoding.slot_names,
    )
    assert {"blank", "late=l6", "c=c12"} <= set(reference_encoder.encoding.slot_names)
    assert "Left out, as identifiers: tag" in reference_encoder.notices
    assert np.abs(expected).max() < 10


def test_provisional_key_column_is_excluded_at_refit():
    records = pa.record_batch({"n": np.arange(100), "x": X})
    encoder = TableEncoder(ModelConfig(), records[:5])
    assert encoder.refit_encoding(make_sample_getter(records)).factor[0] == 0
    encoder.encode_records(records, True)
    assert (get_column_names(encoder), encoder.notices) == (
        ["x"],
        ["Left out from here on, as row numbers: n"],
    )


def test_earlier_encoding_encodes_later_points():
    records = list(generate_evolving_records())
    encoder = TableEncoder(ModelConfig(), from_dicts(records[:100]))
    initial_encoding = encoder.encoding
    expected = encoder.encode_records(from_dicts(records), False).points.vectors
    np.testing.assert_array_equal(
        initial_encoding.encode_points(encoder.encode_records(from_dicts(records), True).points), expected
    )


@pytest.mark.parametrize("scale", ["auto", "standard", "robust"])
def test_rescale_converts_earlier_vectors(scale):
    initial_columns = {"x": X, "y": X[::-1], "flat": np.ones(100), "c": ["a", "b"] * 50}
    later = pa.record_batch(initial_columns | {"y": X[::-1] * 1000 + 77, "flat": X})
    encoder = create_encoder(initial_columns, scale=scale)
    before = encode_vectors(encoder, initial_columns)
    np.testing.assert_allclose(
        encoder.refit_encoding(make_sample_getter(later)).apply(before),
        encode_vectors(encoder, initial_columns),
        atol=1e-9,
    )


def test_category_slots_are_bounded_and_reassigned_to_frequent_categories():
    encoder = create_encoder({"c": ["a", "b"] * 50})
    late = pa.record_batch({"c": [f"rare{n}" for n in range(5000)] + ["common"] * 50 + ["a"] * 50})
    assert len(encoder.encode_records(late, True).points) == 5100
    assert encoder.encoding.dimension_count == slot_allocation.MAX_CATEGORIES_PER_COLUMN
    assert encoder.notices == ["c has more than 128 categories: the rarer ones count as missing"]
    rescale = encoder.refit_encoding(make_sample_getter(late))
    assert rescale.factor[encoder.encoding.slot_names.index("c=common")] == 0
    assert (
        "c=a" in encoder.encoding.slot_names
        and encoder.encoding.dimension_count == slot_allocation.MAX_CATEGORIES_PER_COLUMN
    )


def test_late_columns_are_bounded():
    encoder = create_encoder({"x": X})
    for start in range(0, 1500, 100):
        encoder.encode_records(from_dicts([{"x": 1, f"key{n}": 1} for n in range(start, start + 100)]), True)
    assert len(encoder.late_columns) == 1024
    assert encoder.notices == ["Left out: new columns past the first 1,024"]


def test_merge_converts_the_other_encoders_vectors():
    encoder, other_encoder = (create_encoder({"x": X, "c": ["a", "b"] * 50}) for _ in range(2))
    encode_vectors(encoder, {"x": X, "c": ["ours"] * 100}, learn=True)
    records = {"x": X * 9, "c": ["a", "theirs"] * 50, "y": X * 1000}
    encode_vectors(other_encoder, records, learn=True)
    other_encoder.refit_encoding(make_sample_getter(pa.record_batch(records)))
    rescaled = encoder.merge_encoder(other_encoder).apply(encode_vectors(other_encoder, records))
    assert encoder.encoding.slot_names == ["x", "c=a", "c=b", "c=ours", "c=theirs", "y"]
    np.testing.assert_allclose(rescaled, encode_vectors(encoder, records), atol=1e-9)


def test_description_uses_original_columns_and_units(run_json, tmp_path):
    rows = [
        f"{n},{20 + n % 3},student,{900 + n % 5}\n{n + 1},{60 + n % 3},retired,{2000 + n % 5}"
        for n in range(0, 60, 2)
    ]
    (path := tmp_path / "people.csv").write_text("\n".join(["id,age,job,income", *rows]))
    young = min(run_json(path, "-k", 2)["clusters"], key=lambda cluster: cluster["centre"]["age"])
    assert young["centre"] == {"age": pytest.approx(21), "income": pytest.approx(902), "job": "student"}
    assert young["description"] == "job = student (100%), income ≈ 902.0 (low), age ≈ 21.00 (low)"
    assert young["profile"][0] == {
        **{"column": "job", "value": "student", "share": 1, "kind": "category", "overall": 0.5, "standing": 1}
    }


@pytest.mark.parametrize("transform", [lambda v: v, lambda v: v + 1e9, lambda v: v * 1e6, lambda v: v * 1e-6])
def test_auto_scale_standardizes_mixed_units_but_not_an_elongated_map(transform):
    rng = np.random.default_rng(2)
    blob = rng.integers(12, size=1000)
    x = blob * 20 + rng.standard_normal(1000)
    y = blob % 2 * 10 + rng.standard_normal(1000)
    assert create_encoder({"x": transform(x), "y": transform(y)}).encoding.scale.tolist() == [1, 1]
    income = x * 1000
    income[7] = 1e12
    scale = create_encoder({"x": transform(income), "y": transform(y)}).encoding.scale
    assert scale[0] / scale[1] == pytest.approx(1000 * x.std() / y.std(), rel=0.01)


@pytest.mark.parametrize(("scale", "expected"), [("none", 1), ("standard", 1522**0.5), ("robust", 2)])
def test_each_scale_divides_by_its_statistic(scale, expected):
    assert create_encoder({"x": [1.5, 2.5, 3.5, 4.5, 100.5]}, scale=scale).encoding.scale == pytest.approx(
        [expected]
    )


def test_initially_constant_column_is_a_feature():
    rng = np.random.default_rng(3)
    table = pa.table(
        {"a": rng.normal(0, 900, 1800), "b": rng.normal(0, 0.1, 1800), "flag": np.arange(1800) // 1000}
    )
    *_, last = sc.Pipeline(k=2).run(table)
    assert [(cluster.size, cluster.centre["flag"]) for cluster in last.clusters] == [(1000, 0), (800, 1)]


def test_category_normalization_ignores_whitespace_and_unicode_composition():
    assert {normalize_category(name) for name in ("São Paulo", "Sa\u0303o\u00a0Paulo", "São \n Paulo")} == {
        "São Paulo"
    }


def test_feature_column_is_still_encoded_when_a_later_run_gives_it_a_role():
    columns = {"x": X, "y": X[::-1] ** 2}
    encoder = create_encoder(columns)
    expected = encode_vectors(encoder, columns)
    encoder.config = ModelConfig.from_options(id="y")
    np.testing.assert_array_equal(encode_vectors(encoder, columns), expected)
