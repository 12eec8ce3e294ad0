"""Separation of topics that first appear late in the stream."""

import numpy as np

from stream_cluster.kinds.documents.topic_refinement import split_late_topics


def test_late_group_is_split_only_from_older_topic():
    labels = np.arange(400) % 2
    late_group_labels = np.where((np.arange(400) >= 340) & (labels == 1), 7, -1)
    split_labels = split_late_topics(labels, late_group_labels, 10)
    assert split_labels.tolist() == np.where(late_group_labels < 0, labels, 2).tolist()
    assert split_late_topics(split_labels, late_group_labels, 10).tolist() == split_labels.tolist()
    assert split_late_topics(labels, late_group_labels, 2).tolist() == labels.tolist()
