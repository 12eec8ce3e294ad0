"""The request and response messages of OTLP/HTTP logs, in the encoding that the client uses."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from starlette.responses import Response

from stream_connectors import Batch

if TYPE_CHECKING:
    from google.protobuf.message import Message

OTLP_LOGS_PATH = "/v1/logs"
PROTOBUF_MEDIA_TYPE = "application/x-protobuf"
STORAGE_RETRY_SECONDS = 5
_STATUS_CODE_REPLACEMENTS = {422: 400, 507: 503}
"""A client retries only after 429, 502, 503 and 504, and bad data must give 400."""


def decode_export(body: bytes, content_type: str) -> Batch:
    """No protobuf request starts with a brace, so a JSON body is recognized under any content type."""
    from stream_connectors.formats.otlp import decode_json_export, decode_protobuf_export

    is_json = body.startswith(b"{") or not _is_protobuf(content_type)
    return (decode_json_export(body or b"{}") if is_json else decode_protobuf_export(body)).build_batch()


def build_export_response(batch: Batch, content_type: str) -> Response:
    """Return status 200, with `partial_success` only if `batch` has rejects."""
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    message = ExportLogsServiceResponse()
    if batch.rejects:
        message.partial_success.rejected_log_records = len(batch.rejects)
        message.partial_success.error_message = f"record {batch.rejects[0].at + 1}: {batch.rejects[0].cause}"
    return _build_response(message, content_type, 200, {})


def build_failure_response(
    status_code: int, detail: str, content_type: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return a `google.rpc.Status`. `status_code` is the one that the other routes would give."""
    from google.rpc.status_pb2 import Status

    status_code = _STATUS_CODE_REPLACEMENTS.get(status_code, status_code)
    retry_headers = {"Retry-After": str(STORAGE_RETRY_SECONDS)} if status_code == 503 else {}
    message = Status(message=detail.encode(errors="replace").decode())
    return _build_response(message, content_type, status_code, retry_headers | dict(headers or {}))


def _build_response(
    message: Message, content_type: str, status_code: int, headers: dict[str, str]
) -> Response:
    from google.protobuf.json_format import MessageToDict

    if _is_protobuf(content_type):
        return Response(message.SerializeToString(), status_code, headers, PROTOBUF_MEDIA_TYPE)
    return Response(json.dumps(MessageToDict(message)), status_code, headers, "application/json")


def _is_protobuf(content_type: str) -> bool:
    return content_type.lower().startswith((PROTOBUF_MEDIA_TYPE, "application/protobuf"))
