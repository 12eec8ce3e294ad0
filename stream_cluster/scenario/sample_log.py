"""A synthetic service log. `python -m stream_cluster.scenario.sample_log [LINES]` prints it."""

import random
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

MessageTemplate = tuple[float, str, str]
"""Relative frequency, log level, and format string with `{fields}`."""

MESSAGES: tuple[MessageTemplate, ...] = (
    (40, "INFO", "api: Served request {id} in {n} ms"),
    (20, "DEBUG", "cache: Hit for key cart:{n}"),
    (12, "INFO", "auth: Session opened for {user} from {ip}"),
    (10, "INFO", "orders: Order {n} paid with card ending {n}"),
    (8, "INFO", "db: Checkpoint wrote {n} pages to /var/lib/shop/wal/{id}"),
    (5, "WARN", "db: Slow query took {n} ms and scanned {n} rows"),
    (3, "WARN", "auth: Wrong password for {user} from {ip}"),
    (1, "ERROR", "payments: Gateway {ip} refused the connection"),
    (0.05, "ERROR", "disk: Volume /dev/sdb1 has only {n} MB left"),
)
USERS = ("root", "admin", "guest", "backup", "deploy", "monitor", "support", "billing")


def log_lines(
    count: int, seed: int = 0, messages: Sequence[MessageTemplate] = MESSAGES, first: int = 0
) -> Iterator[tuple[str, int]]:
    """Yield `(line, message_index)`. Timestamps are 100 ms apart, starting at line index `first`."""
    rng = random.Random(seed)
    weights = [weight for weight, _, _ in messages]
    for line_index in range(first, first + count):
        (message_index,) = rng.choices(range(len(messages)), weights)
        _, level, text = messages[message_index]
        while "{n}" in text:
            text = text.replace("{n}", str(rng.randrange(1, 5000)), 1)
        address = f"192.0.2.{rng.randrange(1, 255)}"
        text = text.format(id=f"{rng.getrandbits(48):012x}", ip=address, user=rng.choice(USERS))
        timestamp = datetime(2025, 3, 1) + timedelta(milliseconds=100 * line_index)
        yield (
            f"{timestamp.isoformat(' ', 'milliseconds')} {level} [{rng.randrange(100, 132)}] {text}\n",
            message_index,
        )


if __name__ == "__main__":
    sys.stdout.writelines(line for line, _ in log_lines(int(sys.argv[1]) if sys.argv[1:] else 20_000))
