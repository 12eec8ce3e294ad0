import pytest

from stream_cluster.errors import SettingsError
from stream_cluster.service.options import ServiceOptions


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:8370"}, 200),
        ({"Host": "clusters.example", "Origin": "https://clusters.example"}, 200),
        ({"Origin": "http://127.0.0.1:8370"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example:8370"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9999"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_headers_are_validated(start_daemon, headers, expected_status):
    with start_daemon(is_running=False, service={"allow_host": "Clusters.example"}) as api:
        assert api.get("/api/snapshot", headers=headers).status_code == expected_status
        assert api.post("/api/ingest", content="a line", headers=headers).status_code == expected_status
        assert api.daemon.ingest_queue.last_enqueued_sequence == (expected_status == 200)


def test_token_is_required_except_for_health_checks(start_daemon, tmp_path):
    with start_daemon(is_running=False, service={"token": "open-sesame"}) as api:
        for path in ("/api/snapshot", "/metrics", "/openapi.json"):
            assert api.get(path).status_code == 401
            for invalid_header in (
                "Bearer open",
                "Bearer",
                "Basic !",
                "open-sesame",
                "Bearer é".encode("latin-1"),
            ):
                assert api.get(path, headers={"Authorization": invalid_header}).status_code == 401
            assert api.get(path, headers={"Authorization": "Bearer open-sesame"}).status_code == 200
            assert api.get(path, auth=("anyone", "open-sesame")).status_code == 200
        assert api.get("/healthz").status_code == 200
    assert not any(b"open-sesame" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "clusters.example", ""])
def test_non_loopback_host_requires_token(host):
    with pytest.raises(SettingsError, match="STREAM_CLUSTER_TOKEN"):
        ServiceOptions.from_options(host=host)
    assert ServiceOptions.from_options(host=host, token="open-sesame").host == host


@pytest.mark.parametrize(
    "options",
    [{"token": ""}, {"webhook": "file:///secret"}, {"webhook_rate": 5}, {"port": 70000}, {"retain": "lots"}],
)
def test_invalid_option_error_omits_secret(options):
    with pytest.raises(SettingsError) as error_info:
        ServiceOptions.from_options(**options)
    assert "secret" not in str(error_info.value)
