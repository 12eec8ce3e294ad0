"""Access control for the API: Host and Origin checks, token authentication and a body size limit."""

import hmac
import json
from base64 import b64decode
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_cluster.service import otlp
from stream_cluster.service.options import ServiceOptions, is_loopback

MAX_BODY_BYTES = 16 * 10**6
"""Bounds the memory of one request, since a body is parsed as a whole."""
UNAUTHENTICATED_PATHS = ("/healthz", "/readyz")
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cache-control", b"no-store"),
]


class AccessControlMiddleware:
    """ASGI middleware that blocks DNS rebinding, cross-site requests and unauthenticated clients."""

    def __init__(self, app: ASGIApp, options: ServiceOptions) -> None:
        self.app = app
        self.options = options
        self.allowed_hosts = {hostname.lower() for hostname in (options.host, *options.allow_host)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_BODY_BYTES:
                raise HTTPException(
                    413, f"request body exceeds {MAX_BODY_BYTES:,} bytes: send fewer records per request"
                )
            return message

        error_response = self._check_request(Request(scope)) if scope["type"] == "http" else None
        await (error_response or self.app)(scope, receive_within_limit, send_with_security_headers)

    def _check_request(self, request: Request) -> Response | None:
        """Return a 401 or 403 response if the request is not allowed, otherwise None."""
        headers = request.headers
        host = headers.get("host", "")
        origin = headers.get("origin")
        if not self._is_allowed_host(_parse_hostname(f"//{host}")):
            return build_error_response(request, 403, "unknown Host: allow its name with --allow-host")
        is_proxy_origin = origin and _parse_hostname(origin) in map(str.lower, self.options.allow_host)
        if origin is not None and origin not in (f"http://{host}", f"https://{host}") and not is_proxy_origin:
            return build_error_response(request, 403, "requests from other sites are refused")
        token = self.options.token
        if (
            token
            and request.scope["path"] not in UNAUTHENTICATED_PATHS
            and not hmac.compare_digest(_parse_token(headers), token.encode())
        ):
            # A browser holds a response with a Basic challenge for its prompt, which hides it from scripts.
            scheme = "Bearer" if "x-requested-with" in headers else "Basic"
            challenge = {"WWW-Authenticate": f'{scheme} realm="stream-cluster"'}
            return build_error_response(
                request, 401, "send the token as Authorization: Bearer TOKEN", challenge
            )
        return None

    def _is_allowed_host(self, hostname: str) -> bool:
        """Check the Host header. DNS rebinding needs a domain name, so a public bind accepts IP literals."""
        if is_loopback(hostname) or hostname in self.allowed_hosts:
            return True
        try:
            ip_address(hostname)
        except ValueError:
            return False
        return not is_loopback(self.options.host)


def build_error_response(
    request: Request, status_code: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return `{"detail": ...}`, or on the OTLP route the message that its specification requires."""
    if request.scope["path"] == otlp.OTLP_LOGS_PATH:
        return otlp.build_failure_response(
            status_code, detail, request.headers.get("content-type", ""), headers
        )
    return Response(json.dumps({"detail": detail}), status_code, headers, "application/json")


def _parse_hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _parse_token(headers: Headers) -> bytes:
    """Return the bearer token or the Basic authentication password, or b"" if there is neither."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    try:
        if scheme.lower() == "basic":
            return b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""
