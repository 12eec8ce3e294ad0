"""COBWEB, against a reference implementation and hand-computed values."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from river import compose, preprocessing
from river.checks import check_estimator
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from stream_cluster.core.serialization import dump, load
from tests.online.reference_cobweb import ReferenceCobweb, compute_category_utility
from tests.samples import generate_three_blobs

TOYS = [{"color": c, "shape": s} for c, s in [("red", "round")] * 2 + [("blue", "square"), ("blue", "round")]]


def fit_model(records, **options):
    model = sc.Cobweb(**options)
    model.learn_many(records)
    return model


def generate_nominal_table(row_count, seed=0, noise=0.1):
    """Return a table of six noisy copies of a class with four values, and the classes."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(4, size=row_count)
    codes = np.where(rng.random((6, row_count)) < noise, rng.integers(4, size=(6, row_count)), classes)
    return pa.table({f"a{j}": np.array(list("wxyz"))[row] for j, row in enumerate(codes)}), classes


def get_tree_shape(model, node=None):
    model.to_dict(1)
    tree = model._tree
    node = node or tree.root
    return round(tree.totals[node, 0]), [get_tree_shape(model, child) for child in tree.get_children(node)]


def test_reference_utility_matches_hand_computation():
    assert compute_category_utility([TOYS[:2], TOYS[2:]], 1) == pytest.approx(5 / 16)
    assert compute_category_utility([TOYS[:2], TOYS[2:3], TOYS[3:]], 1) == pytest.approx(7 / 24)
    assert compute_category_utility([[toy] for toy in TOYS], 1) == pytest.approx(7 / 32)


def test_category_utility_matches_hand_computation():
    assert fit_model(TOYS).to_dict()[0]["utility"] == pytest.approx(5 / 16)
    numeric = fit_model([[0.0], [8.0], [2.0], [10.0]], acuity=1)
    assert numeric.to_dict()[0]["utility"] == pytest.approx(0.106838, abs=1e-6)


@pytest.mark.parametrize(("nominal", "numeric", "missing"), [(5, 0, 0), (0, 2, 0), (3, 2, 0.2), (6, 0, 0.3)])
def test_tree_matches_reference_after_each_record(nominal, numeric, missing):
    rng = np.random.default_rng(nominal)
    model = sc.Cobweb(acuity=0.3)
    reference = ReferenceCobweb(acuity=0.3)
    for row in range(120):
        record = {f"c{j}": f"v{rng.integers(2 + row // 50)}" for j in range(nominal)}
        record |= {f"x{j}": float(rng.normal(3 * rng.integers(3))) for j in range(numeric)}
        record = {name: value for name, value in record.items() if rng.random() >= missing} or record
        model.learn_one(record)
        reference.learn_record(record)
        assert get_tree_shape(model) == reference.root_parent.children[0].get_shape()
    assert reference.operator_counts.keys() == {"insert", "create", "merge", "split"}


@pytest.mark.parametrize("k", [None, 4, (3, 6)])
def test_flat_partition_recovers_nominal_classes(k):
    table, classes = generate_nominal_table(3000)
    labels = fit_model(table, n_clusters=k).predict_many(table)
    assert len(set(labels)) == 4 and adjusted_rand_score(classes, labels) > 0.98


@pytest.mark.parametrize("transform", [lambda v: v, lambda v: v + 1e9, lambda v: v * 1e-6])
def test_flat_partition_is_robust_to_units_and_an_outlier(transform):
    table, truth = generate_three_blobs(1500)
    points = np.column_stack(table.columns)
    model = fit_model(transform(np.vstack([points[:5], [[1e7, 0]], points[5:]])), n_clusters=(3, 4))
    assert adjusted_rand_score(truth, model.predict_many(transform(points))) == 1


def test_tree_stays_hierarchical_in_high_dimensions():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=500)
    points = rng.standard_normal((3, 200))[truth] + 2 * rng.standard_normal((500, 200))
    model = fit_model(points)
    assert model.to_dict(1)[0]["children"] < 10
    assert adjusted_rand_score(truth, model.predict_many(points)) > 0.95


def test_concept_reports_predictability_and_predictiveness():
    model = fit_model(TOYS)
    _, blue, _ = model.path({"color": "blue", "shape": "square"})
    traits = {(t["value"]): (t["predictability"], t["predictiveness"]) for t in model.concept(blue)["traits"]}
    assert traits == {"blue": (1, 1), "square": (0.5, 1), "round": (0.5, pytest.approx(1 / 3))}


def test_infer_predicts_missing_attribute():
    rng = np.random.default_rng(0)
    is_big = rng.random(500) < 0.5
    model = fit_model(
        pa.table(
            {"big": is_big, "kg": rng.normal(10 + 990 * is_big, 2), "eats": np.where(is_big, "hay", "meat")}
        )
    )
    assert model.infer({"eats": "hay"}, "kg") == pytest.approx(1000, abs=5)
    assert model.infer({"kg": 12}, "eats") == "meat"
    assert model.infer({"kg": 990, "big": False}, "big") is True
    assert model.infer({"kg": 12}, "wings") is None


def test_tree_exports_escaped_text_json_and_dot():
    model = fit_model([{"c": 'say "\x1b'}, {"c": "b"}, {"c": "b"}])
    assert model.to_text() == '#1 (3) all records\n  #2 (2) c = b (100%)\n  #0 (1) c = say "\\x1b (100%)'
    assert '0 [label="#0 (1) c = say \\"\\\\x1b (100%)"];\n  1 -> 0;' in model.to_dot()
    assert [(c["id"], c["parent"]) for c in json.loads(json.dumps(model.to_dict(2)))] == [(1, None), (2, 1)]


def test_pruning_preserves_budget_counts_and_clusters():
    table, classes = generate_nominal_table(5000, noise=0.2)
    model = sc.Cobweb(4, budget=40)
    for start in range(0, 5000, 250):
        model.learn_many(table[start : start + 250])
        assert len(model.to_dict()) <= 40
    concepts = model.to_dict()
    for concept in concepts:
        child_sizes = [other["size"] for other in concepts if other["parent"] == concept["id"]]
        assert len(child_sizes) != 1 and sum(child_sizes) in (0, concept["size"])
    assert concepts[0]["size"] == 5000
    assert adjusted_rand_score(classes, model.predict_many(table)) > 0.9


def test_weight_counts_as_duplicates_in_statistics():
    model = sc.Cobweb()
    model.learn_many([{"c": "a", "x": 0.0}, {"c": "b", "x": 6.0}], weights=[5, 1])
    root = model.to_dict()[0]
    traits = {trait.get("value", "x"): trait for trait in root["traits"]}
    assert (root["size"], root["weight"], traits["a"]["predictability"]) == (2, 6, pytest.approx(5 / 6))
    assert (traits["x"]["mean"], traits["x"]["deviation"]) == pytest.approx((1, 5**0.5))


def test_inactive_concepts_expire_and_active_ones_keep_ids():
    model = fit_model([{"c": "old"}, {"c": "lasting"}] * 50, half_life=20)
    old_id, stable_id = model.predict_many([{"c": "old"}, {"c": "lasting"}])
    model.learn_many([{"c": "lasting"}] * 200 + [{"c": "new"}] * 20)
    assert model.predict_one({"c": "lasting"}) == stable_id
    assert model.predict_one({"c": "new"}) not in (old_id, stable_id)
    assert model.summary().weights[-1] == pytest.approx(sum(0.5 ** (age / 20) for age in range(20)))
    assert "old" not in model.to_text()


def test_long_time_gap_expires_all_earlier_concepts():
    model = sc.Cobweb(half_life="1s")
    model.learn_many([[0.0], [5.0], [9.0]], times=[0, 0, 1e6])
    assert (model.summary().centres.tolist(), model.summary().weights.tolist()) == ([[9]], [1])


def test_merge_combines_trees_with_different_categories():
    table, classes = generate_nominal_table(2000)
    model = fit_model(table.filter(classes < 2))
    other = fit_model(table.filter(classes >= 2).select([5, 4, 3, 2, 1, 0]))
    serialized = dump(other)
    model.merge(other)
    assert dump(other) == serialized and model.summary().sizes.sum() == 2000
    assert adjusted_rand_score(classes, model.predict_many(table)) > 0.98


def test_merge_treats_other_records_as_later():
    model = fit_model([{"c": "early"}], half_life=10)
    other = fit_model([{"c": "late"}] * 10, half_life=10)
    model.merge(other)
    assert model.summary().weights[0] == pytest.approx(0.5)


@pytest.mark.parametrize("half_life", [None, 300])
def test_tree_is_independent_of_batching_and_restarts(half_life):
    table = generate_nominal_table(1500)[0].append_column(
        "x", pa.array(np.random.default_rng(0).random(1500))
    )
    batch_model = fit_model(table, budget=100, half_life=half_life)
    record_model = sc.Cobweb(budget=100, half_life=half_life)
    for row, record in enumerate(table.to_pylist()):
        record_model.learn_one(record)
        if row % 400 == 7:
            record_model.predict_one(record)
            record_model = load(dump(pickle.loads(pickle.dumps(record_model))))
    assert record_model.to_text(None) == batch_model.to_text(None)
    assert record_model.predict_many(table).tolist() == batch_model.predict_many(table).tolist()


def test_queries_leave_pickle_unchanged():
    model = fit_model(TOYS)
    serialized = pickle.dumps(model)
    model.predict_one(TOYS[0]), model.infer(TOYS[0], "shape"), model.summary()
    assert pickle.dumps(model) == serialized


def test_cobweb_works_in_river_pipeline():
    check_estimator(sc.Cobweb())
    table, truth = generate_three_blobs(300)
    pipeline = compose.Select("x", "y") | preprocessing.StandardScaler() | sc.Cobweb(3)
    assert pipeline.predict_one({"x": 0, "y": 0}) == -1
    for record in table.to_pylist():
        pipeline.learn_one(record)
    assert adjusted_rand_score(truth, [pipeline.predict_one(record) for record in table.to_pylist()]) > 0.95


@pytest.mark.parametrize(
    "options", [{}, {"recluster": "none"}, {"recluster": "none", "k": 4, "on_arrival": True}]
)
def test_pipeline_clusters_mixed_table_and_reports_original_units(options, tmp_path):
    table, classes = generate_nominal_table(3000, noise=0.02)
    rng = np.random.default_rng(0)
    table = table.append_column("kg", [rng.normal(1000 * classes + 5000, 50)]).append_column(
        "m", [rng.normal(classes, 0.1)]
    )
    *_, snapshot = sc.Pipeline(
        algorithm="cobweb", labels=tmp_path / "labels.parquet", **{"k": 4, **options}
    ).run(table)
    labels = pq.read_table(tmp_path / "labels.parquet")["cluster"].to_numpy()
    is_clustered = labels >= 0
    assert (
        is_clustered.mean() > 0.85 and adjusted_rand_score(classes[is_clustered], labels[is_clustered]) > 0.97
    )
    tree = snapshot.to_dict()["concept_tree"]
    mean = next(
        trait["mean"] for concept in tree for trait in concept["traits"] if trait["attribute"] == "kg"
    )
    assert len(tree) <= 100 and tree[0]["size"] == 3000 and 4900 < mean < 8100


@pytest.mark.parametrize("options", [{"budget": 5, "n_clusters": 3}, {"acuity": 0}, {"n_clusters": 0}])
def test_invalid_parameter_raises(options):
    with pytest.raises(sc.SettingsError):
        sc.Cobweb(**options)
