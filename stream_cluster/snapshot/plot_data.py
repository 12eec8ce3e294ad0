"""Downsample the arrays behind a snapshot, for plots."""

import numpy as np

from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.core.labels import compute_group_modes
from stream_cluster.core.points import Summary
from stream_cluster.kinds.recluster import Reclusterer
from stream_cluster.snapshot.cluster_fields import ExampleFormatter
from stream_cluster.snapshot.result import PlotData, Snapshot

# These bound the size of each matrix, since every checkpoint stores them.
MAX_PLOT_POINTS = 3000
MAX_PLOT_VALUES = 1 << 19
MAX_TITLE_LENGTH = 100


def build_plot_data(
    reclusterer: Reclusterer, snapshot: Snapshot, sample_labels: Ints, format_examples: ExampleFormatter
) -> PlotData:
    summary = reclusterer.snapshot_input.summary
    if reclusterer.weights is summary.weights:  # the points are the micro-clusters
        point_labels = snapshot.to_stable_ids(snapshot.partition.get_clusters(summary.ids))
    else:
        point_indices = reclusterer.get_sample_point_indices()
        point_labels = compute_group_modes(point_indices, sample_labels, len(reclusterer.points))
    point_rows = _select_random_rows(reclusterer.points)
    sample_rows = _select_random_rows(reclusterer.sample_points)
    summary_rows = _select_random_rows(summary.centres)
    titles = []
    if snapshot.kind == "docs":
        examples = format_examples(reclusterer.snapshot_input.sample.records.take(sample_rows))
        titles = [example["title"][:MAX_TITLE_LENGTH] for example in examples]
    return PlotData(
        points=np.asarray(reclusterer.points[point_rows], np.float64),
        weights=reclusterer.weights[point_rows],
        spreads=reclusterer.spreads[point_rows],
        labels=point_labels[point_rows],
        sample=np.asarray(reclusterer.sample_points[sample_rows], np.float64),
        sample_labels=sample_labels[sample_rows],
        sample_weights=reclusterer.snapshot_input.sample.weights[sample_rows],
        summary=Summary(
            ids=summary.ids[summary_rows],
            weights=summary.weights[summary_rows],
            sizes=summary.sizes[summary_rows],
            centres=summary.centres[summary_rows],
            spreads=summary.spreads[summary_rows],
            groups=summary.groups[summary_rows],
        ),
        sample_titles=titles,
    )


def _select_random_rows(matrix: Matrix) -> Ints:
    row_count, column_count = matrix.shape
    max_row_count = min(MAX_PLOT_POINTS, MAX_PLOT_VALUES // max(column_count, 1))
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_row_count])
