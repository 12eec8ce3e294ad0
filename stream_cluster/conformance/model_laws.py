"""Laws for an online model in isolation."""

import pickle
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from stream_cluster.conformance.model_under_test import BLOB_SEPARATION, Law, ModelUnderTest
from stream_cluster.core import serialization
from stream_cluster.core.arrays import Floats, Ints
from stream_cluster.errors import InputError
from stream_cluster.online.model import OnlineModel

MODEL_PARTITION_OPTIONS: dict[str, Any] = {"recluster": "none", "k": 3}
MAX_STATE_GROWTH_RATIO = 1.25
"""The serialized size may fluctuate by this factor between the two halves of a stream."""


def check_record_counts(model_under_test: ModelUnderTest) -> None:
    """The summary accounts for every record and its weight, and is well formed."""
    model = model_under_test.create_model(**model_under_test.draw_options(allow_decay=False))
    points = model_under_test.draw_points()
    weights = model_under_test.rng.uniform(0.1, 5, len(points))
    model.learn_many(points, weights)
    summary = model.summary()
    assert summary.sizes.sum() == len(points), "summary.sizes must sum to the record count"
    assert_allclose(
        summary.weights.sum(), weights.sum(), 1e-6, err_msg="the weights must add up to the input's"
    )
    assert (np.diff(summary.ids) > 0).all(), "summary.ids must be strictly increasing"
    assert np.isfinite(summary.centres).all() and (summary.spreads >= 0).all()
    assert set(model.predict_many(points)) <= {-1, *summary.groups}, "predictions must be in summary.groups"


def check_batch_and_serialization_invariance(model_under_test: ModelUnderTest) -> None:
    """Batch boundaries, serialization and pickling do not change the model."""
    options = model_under_test.draw_options()
    points = model_under_test.draw_points()
    single_batch_model = model_under_test.create_model(**options)
    multi_batch_model = model_under_test.create_model(**options)
    single_batch_model.learn_many(points)
    for batch_slice in model_under_test.draw_batch_slices(len(points)):
        multi_batch_model.learn_many(points[batch_slice])
        multi_batch_model = (
            serialization.load(serialization.dump(multi_batch_model))
            if model_under_test.draw_integer(0, 1)
            else pickle.loads(pickle.dumps(multi_batch_model))
        )
    _assert_models_equal(single_batch_model, multi_batch_model, points)


def check_learn_one_matches_learn_many(model_under_test: ModelUnderTest) -> None:
    """`learn_one` and `learn_many` give the same model, also when a new key appears mid-stream."""
    options = model_under_test.draw_options()
    points = model_under_test.draw_points()[:1200]
    records = [{f"x{j}": value for j, value in enumerate(row)} for row in points.tolist()]
    for record in records[len(records) // 2 + 1 :]:
        record["late"] = record["x0"] / 2
    batch_model = model_under_test.create_model(**options)
    record_model = model_under_test.create_model(**options).clone(include_attributes=True)
    for batch_slice in model_under_test.draw_batch_slices(len(records)):
        batch_model.learn_many(records[batch_slice])
    for record in records:
        record_model.learn_one(record)
    assert [record_model.predict_one(record) for record in records[-20:]] == list(
        batch_model.predict_many(records[-20:])
    )
    _assert_models_equal(batch_model, record_model, records)


def check_queries_are_read_only(model_under_test: ModelUnderTest) -> None:
    """Predicting, and mutating a returned summary, do not change the model."""
    options = model_under_test.draw_options()
    points = model_under_test.draw_points()
    reference_model = model_under_test.create_model(**options)
    queried_model = model_under_test.create_model(**options)
    assert (queried_model.predict_many(points) == -1).all(), "an untrained model must predict -1"
    assert not len(queried_model.summary().ids)
    for batch_slice in model_under_test.draw_batch_slices(len(points)):
        reference_model.learn_many(points[batch_slice])
        queried_model.learn_many(points[batch_slice])
        queried_model.predict_many(points * 7)
        queried_model.summary().centres[:] = np.nan
    _assert_models_equal(reference_model, queried_model, points)


def check_cluster_id_stability(model_under_test: ModelUnderTest) -> None:
    """A persistent cluster has the same id throughout the stream."""
    model = model_under_test.create_model(
        **MODEL_PARTITION_OPTIONS, half_life=model_under_test.draw_choice(None, 400)
    )
    points, truth = model_under_test.generate_blobs(4000)
    model.learn_many(points[:500])
    initial_labels = model.predict_many(points[:100])
    _assert_partition(initial_labels, truth[:100])
    for batch_slice in model_under_test.draw_batch_slices(3500):
        model.learn_many(points[500:][batch_slice])
        assert_array_equal(
            model.predict_many(points[:100]), initial_labels, "a persistent cluster must keep its id"
        )


def check_ids_are_not_reused(model_under_test: ModelUnderTest) -> None:
    """After one of three clusters expires, a new cluster gets an id that was never used."""
    model = model_under_test.create_model(**MODEL_PARTITION_OPTIONS, half_life=100)
    points, truth = model_under_test.generate_blobs(6000, k=4)
    centers = np.array([points[truth == blob].mean(axis=0) for blob in range(4)])
    model.learn_many(points[:1500][truth[:1500] < 3])
    previous_labels = model.predict_many(centers[:3])
    previous_ids = set(model.summary().ids)
    model.learn_many(points[1500:4500][np.isin(truth[1500:4500], (1, 2))])
    assert (model.summary().centres[:, 0] > BLOB_SEPARATION / 2).all(), (
        "a cluster inactive for ten half-lives must expire"
    )
    expired_ids = previous_ids - set(model.summary().ids)
    model.learn_many(points[4500:][truth[4500:] > 0])
    assert model.predict_many(centers[3:])[0] not in (-1, *previous_labels), (
        "a new cluster must get an unused id"
    )
    assert expired_ids.isdisjoint(model.summary().ids), "a micro-cluster id must not be reused"


def check_bounded_memory(model_under_test: ModelUnderTest) -> None:
    """The micro-cluster count and the state size stay bounded while the distribution drifts."""
    budget = model_under_test.draw_choice(50, 8, 200)
    dimension_count = model_under_test.draw_choice(2, 9)
    model = model_under_test.create_model(budget=budget, half_life=model_under_test.draw_choice(None, 500))
    state_sizes = []
    for stage in range(8):
        model.learn_many(
            model_under_test.rng.standard_normal((1500, dimension_count)) * 3**stage + 1000 * stage
        )
        assert len(model.summary().ids) <= budget, f"the micro-cluster count exceeds budget={budget}"
        state_sizes.append(len(serialization.dump(model)))
    assert max(state_sizes[4:]) <= MAX_STATE_GROWTH_RATIO * max(state_sizes[:4]), (
        f"the state size is unbounded: {state_sizes} bytes"
    )


def check_weights_match_duplicates(model_under_test: ModelUnderTest) -> None:
    """An integer weight gives the totals of that many copies, and on distant blobs their partition."""
    record_count = model_under_test.draw_choice(900, 30)
    _learn_weights_and_duplicates(model_under_test, model_under_test.generate_close_blobs(record_count)[0])
    points, truth = model_under_test.generate_blobs(record_count)
    for model in _learn_weights_and_duplicates(model_under_test, points):
        _assert_partition(model.predict_many(points), truth)


def _learn_weights_and_duplicates(model_under_test: ModelUnderTest, points: Floats) -> list[OnlineModel]:
    """Return a model of weighted `points` and one of their copies, after checking the totals of both."""
    weights = model_under_test.rng.integers(1, 6, len(points))
    weighted = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
    duplicated = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
    weighted.learn_many(points, weights)
    duplicated.learn_many(points.repeat(weights, axis=0))
    for model in weighted, duplicated:
        summary = model.summary()
        assert_allclose(summary.weights.sum(), weights.sum(), 1e-9)
        assert_allclose(summary.weights @ summary.centres, weights @ points, 1e-6, 1e-6 * weights.sum())
    return [weighted, duplicated]


def check_shift_and_scale_invariance(model_under_test: ModelUnderTest) -> None:
    """Shifting, scaling or casting the points to float32 does not change the partition."""
    points, truth = model_under_test.generate_blobs(model_under_test.draw_choice(2500, 60))
    for transformed in points + 1e9, points * 1e6, points * 1e-6, (points + 1e4).astype(np.float32):
        model = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
        model.learn_many(transformed)
        _assert_partition(model.predict_many(transformed), truth)
        assert (model.summary().spreads >= 0).all(), "summary.spreads must be non-negative"


def check_invalid_record_isolation(model_under_test: ModelUnderTest) -> None:
    """An invalid value or weight may raise `InputError`, but does not corrupt the model."""
    model = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
    points, truth = model_under_test.generate_blobs(1200, dimension_count=2)
    records = [{"x": x, "y": y} for x, y in points.tolist()]
    model.learn_many(records[:600])
    for value in np.nan, np.inf, None, "word", [1, 2]:
        with suppress(InputError):
            model.learn_one({**records[0], "y": value})
    for weight in np.nan, -1.0, np.inf:
        with suppress(InputError):
            model.learn_one(records[0], weight)
    model.learn_many(records[600:])
    assert np.isfinite(model.summary().centres).all()
    _assert_partition(model.predict_many(records), truth)


def check_merge_matches_single_pass(model_under_test: ModelUnderTest) -> None:
    """Merging models of shards recovers the partition, retains ids, and leaves the argument unchanged."""
    points, truth = model_under_test.generate_blobs(model_under_test.draw_choice(3000, 90))
    order = model_under_test.draw_choice(truth.argsort(kind="stable"), np.arange(len(truth)))
    merged = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
    for rows in np.array_split(order, model_under_test.draw_choice(3, 7)):
        shard_model = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
        reference_model = model_under_test.create_model(**MODEL_PARTITION_OPTIONS)
        shard_model.learn_many(points[rows])
        reference_model.learn_many(points[rows])
        merged.merge(shard_model)
        _assert_models_equal(shard_model, reference_model, points)
    assert merged.summary().sizes.sum() == len(points), "merged sizes must sum to the record count"
    previous_labels = merged.predict_many(points)
    _assert_partition(previous_labels, truth)
    merged.merge(model_under_test.create_model(**MODEL_PARTITION_OPTIONS))
    merged.merge(shard_model)
    assert_array_equal(
        merged.predict_many(points), previous_labels, "merge must retain the ids of the receiving model"
    )


def _assert_models_equal(
    first: OnlineModel, second: OnlineModel, points: Floats | list[dict[str, float]]
) -> None:
    for field in "ids", "sizes", "weights", "centres", "spreads", "groups":
        assert_array_equal(
            getattr(first.summary(), field), getattr(second.summary(), field), f"{field} differ"
        )
    assert_array_equal(first.predict_many(points), second.predict_many(points), "predictions differ")


def _assert_partition(labels: Ints, truth: Ints) -> None:
    pairs = set(zip(labels.tolist(), truth.tolist(), strict=True))
    assert len(pairs) == len(set(labels)) == len(set(truth)), f"(cluster, blob) pairs are {sorted(pairs)}"


MODEL_LAWS: tuple[Law, ...] = (
    check_record_counts,
    check_batch_and_serialization_invariance,
    check_learn_one_matches_learn_many,
    check_queries_are_read_only,
    check_cluster_id_stability,
    check_ids_are_not_reused,
    check_bounded_memory,
    check_weights_match_duplicates,
    check_shift_and_scale_invariance,
    check_invalid_record_isolation,
    check_merge_matches_single_pass,
)
