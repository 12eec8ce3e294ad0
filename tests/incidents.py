"""A generated log of three services, with a quiet day and an outage, and a mock receiver on loopback."""

import json
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

ROUTINE_MESSAGES = (
    ("db", "info", "Checkpoint wrote {} buffers"),
    ("db", "warning", "Slow query took {} ms"),
    ("api", "info", "Order {} paid in full"),
    ("api", "error", "Card {} was declined by its issuer"),
    ("web", "info", "Rendered page in {} ms"),
    ("web", "debug", "Session {} renewed"),
)
ROUTINE_FRACTIONS = (0.2, 0.02, 0.3, 0.005, 0.4, 0.075)
RARE_MESSAGES = (
    ("db", "info", "Vacuum removed {} dead rows"),
    ("api", "info", "Reloaded {} feature flags"),
    ("web", "info", "Certificate renewal scheduled for day {}"),
)
OUTAGE_MESSAGES = (
    ("db", "error", "Could not extend relation {}: device is full"),
    ("db", "critical", "Write-ahead log segment {} is unwritable"),
    ("api", "warning", "Connection pool exhausted after {} waits"),
    ("api", "error", "Transaction {} aborted unexpectedly"),
    ("web", "info", "Serving stale copy number {}"),
    ("web", "error", "Upstream closed socket {} prematurely"),
)


def format_record(seconds, service, level, message, number=1):
    timestamp = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": timestamp, "level": level, "service": service, "msg": message.format(number)})


def generate_routine_lines(start, duration, count, without=None):
    """Return lines at random times, leaving out those of the service `without`."""
    rng = np.random.default_rng(count)
    times = np.sort(rng.uniform(start, start + duration, count))
    messages = [ROUTINE_MESSAGES[i] for i in rng.choice(len(ROUTINE_MESSAGES), count, p=ROUTINE_FRACTIONS)]
    return [
        format_record(seconds, *message, rng.integers(1000))
        for seconds, message in zip(times, messages, strict=True)
        if message[0] != without
    ]


@contextmanager
def start_receiver():
    """Yield a server that responds with each of its `statuses`, and then with its `default_status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.statuses.pop(0) if server.statuses else server.default_status
            post = {"body": body, "status": status, "key": self.headers["Idempotency-Key"], "path": self.path}
            server.posts.append(post | {"time": time.time()})
            if status == "trickle":
                self.send_endless_header()
            else:
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

        def send_endless_header(self):
            try:
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Padding: ")
                while self.wfile.write(b"x"):
                    time.sleep(0.02)
            except OSError:
                pass

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        server.statuses = []
        server.default_status = 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
