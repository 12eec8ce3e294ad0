"""Fixtures and the Hypothesis profile for all tests."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from stream_cluster.cli import main
from tests.mock_kafka import MockKafka

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli():
    """Invoke the command in this process. An exception that would be a traceback fails the test."""

    def invoke_command(*arguments, input=None):
        return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)

    return invoke_command


@pytest.fixture
def run_json(cli):
    def invoke_command(*arguments, input=None):
        result = cli("run", *arguments, "--json", input=input)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return invoke_command


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Kafka node. Tests that use it carry the marker `broker`."""
    from tests.broker import Broker

    node = Broker(tmp_path_factory.mktemp("kafka"))
    yield node
    node.stop_process()


@pytest.fixture(scope="session")
def mock_kafka():
    return MockKafka()
