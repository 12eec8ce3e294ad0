"""Tables with the defects of real data, end to end."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_cluster as sc
from benchmarks import measurements
from stream_cluster.selection.relevance import find_relevant_columns
from tests.samples import generate_three_blobs
from tests.selection.test_search import build_table


def generate_skewed_segments(rng, groups):
    return rng.lognormal(np.array([[2, 2, 5], [5, 2, 2], [5, 5, 5]])[groups], 0.7)


def generate_irrelevant_columns(rng, groups):
    count = len(groups)
    return np.column_stack([rng.normal(7 * groups), rng.random(count), rng.lognormal(0, 2, count)])


def generate_dependent_counts(rng, groups):
    return np.column_stack([rng.normal(9 * groups), rng.normal(3 + 0.4 * groups, 0.7).round()])


def generate_flags(rng, groups):
    return np.column_stack([rng.normal(9 * groups), groups == 1, rng.random(len(groups)) < 0.5])


def generate_missing_values(rng, groups):
    points = rng.normal(9 * groups[:, None], 1, (len(groups), 2))
    points[rng.random(len(groups)) < 0.3, 1] = np.nan
    return points


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize(
    "generate_points",
    [
        generate_skewed_segments,
        generate_irrelevant_columns,
        generate_dependent_counts,
        generate_flags,
        generate_missing_values,
    ],
)
def test_groups_are_found_despite_defective_columns(generate_points, k):
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=900)
    result = sc.cluster(build_table(generate_points(rng, groups)), k=k)
    assert result.k == 3 and adjusted_rand_score(groups, result.labels) > 0.93


def test_row_order_has_no_effect_on_a_complete_sample():
    rng = np.random.default_rng(0)
    points = generate_skewed_segments(rng, rng.integers(3, size=1500)) * [1, 1000, 1]
    order = np.argsort(points[:, 1])
    labels = sc.cluster(build_table(points)).labels
    assert adjusted_rand_score(labels[order], sc.cluster(build_table(points[order])).labels) > 0.99


def test_unimodal_column_is_relevant_only_if_it_depends_on_another():
    rng = np.random.default_rng(1)
    bimodal = rng.normal(6 * rng.integers(2, size=1000))
    points = np.column_stack([bimodal, rng.normal(size=1000), rng.normal(bimodal, 12), rng.random(1000)])
    assert find_relevant_columns(points, np.ones(1000)).tolist() == [True, False, True, False]
    assert find_relevant_columns(points[:, 1:], np.ones(1000)).all()


def test_micro_clusters_resolve_blobs_that_the_sample_cannot():
    rng = np.random.default_rng(0)
    groups = rng.integers(36, size=30_000)
    points = rng.normal(4.5 * np.column_stack(np.divmod(groups, 6)))
    results = [sc.cluster(build_table(points[:count]), sample=1000) for count in (1000, 30_000)]
    few_rows, many_rows = (adjusted_rand_score(groups[:1000], result.labels[:1000]) for result in results)
    assert abs(results[1].k - 36) <= 1 and many_rows > max(few_rows, 0.85)


def test_small_classes_are_found_in_many_dimensions():
    points, truth = measurements.generate_small_classes(np.random.default_rng(1), 800)
    assert adjusted_rand_score(truth, sc.cluster(build_table(points)).labels) > 0.8


def test_halo_around_dense_spikes_is_not_noise():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=1500)
    deviations = np.where(rng.random((1500, 1)) < 0.7, 1e-3, 1)
    result = sc.cluster(build_table(rng.normal(1000 * np.eye(3, 2)[groups], deviations)))
    assert np.mean(result.labels < 0) < 0.02


@pytest.mark.parametrize(
    "options", [{}, {"recluster": "density_tree"}, {"algorithm": "forel", "recluster": "none"}]
)
def test_no_noise_gives_outliers_their_nearest_cluster(options):
    points = np.column_stack(generate_three_blobs()[0].columns)
    extreme_rows = [points[:, 0].argmin(), points[:, 0].argmax()]
    table = build_table(np.vstack([points, points[extreme_rows] + [[-60, 0], [60, 0]]]))
    assert (sc.cluster(table, **options).labels[-2:] == -1).all()
    result = sc.cluster(table, no_noise=True, **options)
    assert result.records.noise == 0 and result.labels.min() == 0
    assert result.labels[-2:].tolist() == result.labels[extreme_rows].tolist()


def test_no_noise_gives_a_new_log_line_its_nearest_template():
    lines = [f"user {n} logged in from the web" for n in range(50)] + [f"disk {n} is full" for n in range(30)]
    new_lines = pa.table({"text": ["disk quota is full again, says the monitor"]})
    options = {"kind": "logs", "text": "text"}
    assert sc.cluster(pa.table({"text": lines}), **options).predict(new_lines).tolist() == [-1]
    result = sc.cluster(pa.table({"text": lines}), no_noise=True, **options)
    assert result.predict(new_lines).tolist() == [result.labels[-1]]


def test_no_noise_gives_a_document_without_known_terms_the_largest_topic():
    texts = [f"goal striker match league {word}" for word in "abcdefghij" * 4]
    texts += [f"stock market shares price {word}" for word in "abcdefghij" * 2]
    result = sc.cluster(pa.table({"text": texts}), kind="docs", text="text", k=2, no_noise=True)
    assert result.predict(pa.table({"text": ["unrelated vocabulary entirely"]})).tolist() == [
        result.labels[0]
    ]


def test_layers_group_near_clusters_and_split_each():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=800)
    table = build_table(rng.normal(np.array([[0, 0], [0, 9], [60, 0], [60, 9]])[groups]))
    coarse, reported, fine = (layer["k"] for layer in sc.cluster(table).layers)
    assert (coarse, reported) == (2, 4) and fine >= 8
    assert adjusted_rand_score(groups // 2, sc.cluster(table, granularity="coarse").labels) == 1


def test_single_cluster_has_a_fine_layer_that_persists_between_snapshots():
    table = build_table(np.random.default_rng(0).normal(size=(3000, 2)))
    result = sc.cluster(table)
    assert result.k == 1 and result.reason.startswith("No structure") and result.layers[-1]["k"] >= 3
    snapshots = list(sc.Pipeline(granularity="fine", snapshot_every=1000).run(table))
    assert len({frozenset(cluster.id for cluster in snapshot.clusters) for snapshot in snapshots}) == 1
    assert snapshots[-1].k >= 3


@pytest.mark.parametrize("distribution", ["standard_normal", "random"])
def test_large_single_column_without_a_valley_is_one_cluster(distribution):
    assert sc.cluster(build_table(getattr(np.random.default_rng(1), distribution)((10_000, 1)))).k == 1
