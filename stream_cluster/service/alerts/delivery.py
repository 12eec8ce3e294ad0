"""Send one receiver's posts, at least once."""

import asyncio
import json
import logging
import ssl
import threading
import time
from collections import deque
from http import HTTPStatus
from urllib.request import getproxies, proxy_bypass

import httpx
import tenacity

from stream_cluster.service.alert_rules import Alert, Receiver
from stream_cluster.service.alerts.formats import Post, build_body
from stream_cluster.service.alerts.outbox import Outbox

REQUEST_TIMEOUT_SECONDS = 10.0
"""Bounds a whole request. The timeouts of httpx apply to each read, and restart with every byte."""
STOP_TIMEOUT_SECONDS = 1.0
"""How long a request in progress may delay shutdown. If it takes longer, the next start repeats it."""
INITIAL_RETRY_DELAY_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 60.0
MAX_RETRY_AFTER_SECONDS = 3600
"""Bounds the delay that a receiver can request with `Retry-After`."""
RATE_WINDOW_SECONDS = 60.0
"""A receiver's `rate` counts requests per minute."""
POLL_INTERVAL_SECONDS = 0.1

_log = logging.getLogger("stream_cluster")


class DeliveryThread(threading.Thread):
    """Each receiver has its own, so that a slow one delays no other."""

    def __init__(self, receiver: Receiver, outbox: Outbox, dashboard_url: str, stream_name: str) -> None:
        super().__init__(name=f"receiver {receiver.name}", daemon=True)
        logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, which may hold a secret
        self.receiver = receiver
        self.outbox = outbox
        self.empty_post = Post([], dashboard_url, stream_name)
        self.request_times: deque[float] = deque(maxlen=receiver.rate)
        self.stop_event = threading.Event()

    def run(self) -> None:
        ssl_context = ssl.create_default_context()  # the system's certificates, which include private CAs
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((httpx.HTTPError, httpx.InvalidURL, OSError, ValueError))
            | tenacity.retry_if_result(_is_retryable),
            wait=_compute_retry_delay,
            before_sleep=self._log_retry,
            sleep=self._sleep_unless_stopped,
        )
        while not self.stop_event.wait(POLL_INTERVAL_SECONDS):
            if (response := retrying(self._send_due_post, ssl_context)) is None:
                continue
            self.outbox.remove_post(self.receiver)
            self.outbox.outcome_counts["delivered" if response.is_success else "dropped"] += 1
            if not response.is_success:
                _log.error("%s: a post was refused with status %d", self.receiver.name, response.status_code)

    def stop_delivery(self) -> None:
        self.stop_event.set()
        self.join(STOP_TIMEOUT_SECONDS)

    def _sleep_unless_stopped(self, seconds: float) -> None:
        self.stop_event.wait(seconds)

    def _log_retry(self, retry_state: tenacity.RetryCallState) -> None:
        assert retry_state.outcome
        error = retry_state.outcome.exception()
        # An error's text may repeat the URL, which may hold a secret.
        cause = type(error).__name__ if error else f"status {retry_state.outcome.result().status_code}"
        self.outbox.outcome_counts["retried"] += 1
        _log.warning("%s: %s; trying again in %g s", self.receiver.name, cause, retry_state.upcoming_sleep)

    def _compute_rate_limit_delay(self) -> float:
        is_at_limit = len(self.request_times) == self.request_times.maxlen
        return max(self.request_times[0] + RATE_WINDOW_SECONDS - time.monotonic(), 0) if is_at_limit else 0

    def _send_due_post(self, ssl_context: ssl.SSLContext) -> httpx.Response | None:
        """Return the response, or None if no post is due or the daemon stops."""
        if self.stop_event.wait(self._compute_rate_limit_delay()):
            return None
        if not (alerts := self.outbox.get_post(self.receiver)):
            return None
        self.request_times.append(time.monotonic())
        return asyncio.run(self._send_request(alerts, ssl_context))

    async def _send_request(self, alerts: list[Alert], ssl_context: ssl.SSLContext) -> httpx.Response:
        """Return the response without reading its body."""
        url = httpx.URL(self.receiver.url)
        body = json.dumps(build_body(self.receiver.format, self.empty_post._replace(alerts=alerts)))
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "stream-cluster",
            "Idempotency-Key": alerts[0]["id"],
        }
        async with (
            asyncio.timeout(REQUEST_TIMEOUT_SECONDS),
            httpx.AsyncClient(
                verify=ssl_context, proxy=_get_proxy(url), trust_env=False, timeout=None
            ) as client,
            client.stream("POST", url, content=body, headers=headers, follow_redirects=False) as response,
        ):
            return response


def _get_proxy(url: httpx.URL) -> str | None:
    """Apply `http_proxy`, `https_proxy` and `no_proxy`. httpx would also apply `all_proxy`."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_retryable(response: httpx.Response | None) -> bool:
    return response is not None and (
        response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
        or response.status_code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    )


def _compute_retry_delay(retry_state: tenacity.RetryCallState) -> float:
    """Return the seconds in the response's `Retry-After`, or else an exponential backoff."""
    assert retry_state.outcome
    if not retry_state.outcome.failed:
        retry_after = retry_state.outcome.result().headers.get("Retry-After", "")
        if retry_after.isdecimal():
            return min(float(retry_after), MAX_RETRY_AFTER_SECONDS)
    return tenacity.wait_exponential(INITIAL_RETRY_DELAY_SECONDS, MAX_RETRY_DELAY_SECONDS)(retry_state)
