"""The bounds of the snapshot history."""

from dataclasses import replace

import numpy as np

import stream_cluster as sc
from stream_cluster.snapshot.result import AttributeDict
from stream_cluster.state import history
from stream_cluster.state.history import History
from tests.samples import generate_three_blobs


def test_history_is_bounded_and_spacing_grows_with_age(monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_ENTRIES", 100)
    monkeypatch.setattr(history, "MAX_EVENTS", 50)
    (snapshot,) = sc.Pipeline(k=3).run(generate_three_blobs(60)[0])
    stream_history = History()
    for seq in range(3000):
        event = AttributeDict(seq=seq, type="drift", at=seq, clusters=[], text="")
        stream_history, _ = stream_history.with_snapshot(
            replace(snapshot, events=[event]), snapshot, seq, "stream"
        )
    ages = 3001 - np.array([entry.sequence_number for entry in stream_history.entries])
    assert (len(ages), ages[0], ages[-1]) == (100, 3000, 1)
    assert (-np.diff(ages) <= 1 + 0.15 * ages[1:]).all()
    assert [event.seq for event in stream_history.get_events_from(2998)] == [2998, 2999]
    assert stream_history.get_events_from(0)[0].seq == 2950 and stream_history.get_events_from(3000) == ()
