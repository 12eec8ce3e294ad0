"""Decompress request bodies, and recognize those of protocols that `/api/ingest` does not speak."""

import re
import zlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_cluster.errors import InputError
from stream_cluster.service import access_control

CONTENT_ENCODINGS = ("gzip", "x-gzip", "deflate")
JSON_PATH_PREFIX = "/api/clusters/"
"""These routes take only JSON, which curl labels as a form by default."""
MAX_INSPECTED_BYTES = 4096
_GZIP_OR_ZLIB_WINDOW_BITS = 32 + zlib.MAX_WBITS
_PROTOCOL_PATTERNS = {
    "an OTLP log export: post it to /v1/logs": rb'"resourceLogs":\[',
    "an OTLP export of traces or metrics, which are not supported": rb'"resource(?:Spans|Metrics)":\[',
    "a Loki push request": rb'"streams":\[\{"(?:stream|labels|values|entries)":',
    "an Elasticsearch bulk request": rb'"(?:index|create)":\{(?:"_(?:index|id|type)":[^{}]*)?\}\}\{',
    "a Splunk HEC request": rb'(?=.*"event":)(?=.*"sourcetype":)"(?:event|time|host|source\w*|index)":',
    "an Amazon Data Firehose request": rb'"requestId":"[^"]*","timestamp":\d+,"records":\[\{"data":',
    "a CloudWatch Logs subscription message": rb'"messageType":"DATA_MESSAGE",.*"logEvents":\[',
}
"""Each matches what follows the opening brace of a body without whitespace."""
_PROTOCOLS_BY_MEDIA_TYPE = {
    "application/x-protobuf": "protobuf (OTLP, Loki or Prometheus remote write): post OTLP logs to /v1/logs",
    "application/grpc": "gRPC: post OTLP over HTTP to /v1/logs",
    "application/msgpack": "MessagePack",
}


class RequestBodyMiddleware:
    """ASGI middleware that removes a `Content-Encoding`, so that every route reads a plain body."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if scope["path"].startswith(JSON_PATH_PREFIX):
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        encoding = Headers(scope=scope).get("content-encoding", "").strip().lower()
        is_plain = encoding in ("", "identity")
        return await self.app(scope, receive if is_plain else _BodyDecoder(receive, encoding), send)


class _BodyDecoder:
    """An ASGI `receive` callable. It never holds more than `MAX_BODY_BYTES` of decompressed data."""

    def __init__(self, receive: Receive, encoding: str) -> None:
        self.receive = receive
        self.encoding = encoding
        self.decompressor = zlib.decompressobj(_GZIP_OR_ZLIB_WINDOW_BITS)
        self.remaining_bytes = access_control.MAX_BODY_BYTES
        self.has_input = False

    async def __call__(self) -> Message:
        if self.encoding not in CONTENT_ENCODINGS:
            detail = f"Content-Encoding must be gzip or deflate, got {self.encoding!r}"
            raise HTTPException(415, detail, {"Accept-Encoding": "gzip, deflate"})
        message = await self.receive()
        if message["type"] != "http.request":
            return message
        try:
            body = self._decompress_chunk(message.get("body", b""))
        except zlib.error as error:
            raise HTTPException(400, f"the body is not valid {self.encoding}: {error}") from None
        if self.has_input and not (message.get("more_body") or self.decompressor.eof):
            raise HTTPException(400, f"the {self.encoding} body is truncated")
        return {**message, "body": body}

    def _decompress_chunk(self, data: bytes) -> bytes:
        chunks = []
        while data:
            self.has_input = True
            if self.decompressor.eof:  # gzip members may be concatenated
                self.decompressor = zlib.decompressobj(_GZIP_OR_ZLIB_WINDOW_BITS)
            chunks.append(self.decompressor.decompress(data, self.remaining_bytes + 1))
            self.remaining_bytes -= len(chunks[-1])
            if self.remaining_bytes < 0:
                limit = f"{access_control.MAX_BODY_BYTES:,} bytes after decompression"
                raise HTTPException(413, f"request body exceeds {limit}: send fewer records per request")
            data = self.decompressor.unused_data
        return b"".join(chunks)


def check_body_protocol(body: bytes, content_type: str) -> None:
    """Raise `InputError` if `body` is a shipper's envelope, which would be learned as one record."""
    prefix = b"".join(body[:MAX_INSPECTED_BYTES].split())
    if prefix.startswith(b"{"):
        protocols = (name for name, pattern in _PROTOCOL_PATTERNS.items() if re.match(pattern, prefix[1:]))
        protocol = next(protocols, None)
    else:
        protocol = (
            None if prefix.startswith(b"[") else _PROTOCOLS_BY_MEDIA_TYPE.get(get_media_type(content_type))
        )
    if protocol:
        raise InputError(f"this route takes JSON records, CSV or lines of text, but the body is {protocol}")


def get_media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()
