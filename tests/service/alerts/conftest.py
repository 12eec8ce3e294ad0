import pytest

from stream_cluster.runtime import clock, timer
from stream_cluster.service.alerts import delivery
from tests.incidents import start_receiver


@pytest.fixture
def receiver(monkeypatch):
    """A mock receiver. Its `options` send it the default alerts without delay."""
    monkeypatch.setattr(delivery, "INITIAL_RETRY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(timer, "MIN_EARLY_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(timer, "MAX_BURST_TOKENS", 1000)
    monkeypatch.setattr(clock, "MAX_SNAPSHOT_TIME_FRACTION", 1.0)
    monkeypatch.setattr(clock, "MAX_CHECKPOINT_TIME_FRACTION", 1.0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_receiver() as server:
        server.options = {"receivers": {"oncall": {"url": server.url, "group-wait": 0}}}
        yield server
