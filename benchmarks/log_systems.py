"""A synthetic web shop's log in many header layouts, with each line's true template."""

import random
import re
import string
from collections import Counter
from datetime import datetime, timedelta

START = datetime(2024, 3, 19, 10)

MESSAGES = (
    "User {user} logged in from {ip}",
    "User {user} logged out",
    "Order {n} placed by {name} for {f} EUR",
    "Payment {token} authorized for order {n}",
    "Payment {token} declined for order {n}",
    "Cache miss for key {table}:{n}",
    "Cache hit for key {table}:{n}",
    "Sending welcome email to {user}@example.org",
    "Search for '{goods}' returned {n} results in {n}ms",
    "Weather lookup for {city} took {f} s",
    "Connected to {host}:{n}",
    "Lost connection to {host}:{n}, retrying in {n} seconds",
    "Table {table} vacuumed, {n} rows removed",
    "Scheduled job {hex} started",
    "Scheduled job {hex} finished in {f} seconds",
    "Configuration reloaded from /etc/{service}/{table}.conf",
    "Uploading {table}.tar.gz to bucket {stage}",
    "Health check passed",
    "Replica {host} is lagging by {n} ms",
)

LAYOUTS = {
    "spring": "{%Y-%m-%d %H:%M:%S}.123  {level} {n} --- [{thread}] c.e.shop.{Class}     : {m}",
    "python": "{%Y-%m-%d %H:%M:%S},123 - {table} - {level} - {m}",
    "syslog": "{%b %d %H:%M:%S} {host} {service}[{n}]: {m}",
    "rfc5424": "<34>1 {%Y-%m-%dT%H:%M:%S}Z {host} {service} {n} ID47 - {m}",
    "glog": "W{%m%d %H:%M:%S}.123456 {n} {service}.go:{n}] {m}",
    "logcat": "{%m-%d %H:%M:%S}.123  {n}  {n} I {Class}: {m}",
    "ruby": "I, [{%Y-%m-%dT%H:%M:%S}.123456 #{n}]  {level} -- {service}: [{hex}] {m}",
    "tomcat": "{%d-%b-%Y %H:%M:%S}.123 {level} [{thread}] org.example.{Class}.run {m}",
    "loguru": "{%Y-%m-%d %H:%M:%S}.123 | {level}    | {table}.views:{service}:{n} - {m}",
    "bare words": "{%d/%m/%Y %H:%M:%S} {host} {service} {level} {m}",
    "words after": "{level} {%Y-%m-%d %H:%M:%S} {user} {service} {m}",
    "epoch": "{n} {host} {service} {epoch} 1 {m}",
    "component": "{%Y-%m-%dT%H:%M:%S}Z {level} {service}: {m}",
    "commas": "{%Y-%m-%d %H:%M:%S},{level},{host},{service},{m}",
    "tabs": "{%Y-%m-%d %H:%M:%S}\t{host}\t{service}\t{level}\t{user}\t{m}",
    "pairs": "{%Y-%m-%dT%H:%M:%S}Z level={level} host={host} pid={n} {m}",
    "logfmt": 'time={%Y-%m-%dT%H:%M:%S}Z level={level} msg="{m}" user={user}',
    "json": '{"time":"{%Y-%m-%dT%H:%M:%S}Z","level":"{level}","by":"{user}","msg":"{m}"}',
    "compose": '{service}-1  | {"ts":{epoch}.5,"level":"{level}","msg":"{m}"}',
    "colours": "\x1b[2m{%Y-%m-%d %H:%M:%S}\x1b[0m \x1b[32m{level}\x1b[0m {m}",
    "none": "{m}",
}

CHOICES = {
    "user": "alice|bob|root|admin|postgres|carol|www-data|deploy|test|mark|svc_backup",
    "name": "Alice|Bob Smith|Mary Ann Lee|Chen|Omar Haddad|Eve",
    "host": "web01|db-primary|cache|localhost|api.example.com|gateway|zeus|apollo",
    "table": "orders|users|inventory|billing|events|sessions|audit_log|payments",
    "service": "nginx|cron|sshd|docker|postgresql|redis|containerd",
    "goods": "apple|shoes|red dress|coffee maker|usb cable",
    "city": "Paris|New York|Tokyo|San Francisco|Berlin",
    "stage": "default|kube-system|monitoring|prod|staging",
    "thread": "main|pool-1-thread-3|scheduler|kafka consumer",
    "level": "INFO|INFO|INFO|WARN|DEBUG|ERROR",
    "Class": "OrderService|CartService|Mailer",
}


def generate_shop_log(layout, count=2000, seed=0):
    """Return `count` lines, one minute apart from `START`, and each line's index in `MESSAGES`."""
    rng = random.Random(seed)
    frequencies = rng.sample([1 / (rank + 1) for rank in range(len(MESSAGES))], len(MESSAGES))
    truth = rng.choices(range(len(MESSAGES)), frequencies, k=count)
    value_generators = {
        "n": lambda: rng.randrange(1, 5000),
        "f": lambda: round(100 * rng.random(), 2),
        "ip": lambda: f"10.0.{rng.randrange(256)}.{rng.randrange(256)}",
        "hex": lambda: f"{rng.getrandbits(64):016x}",
        "token": lambda: "".join(rng.choices(string.ascii_letters + string.digits, k=12)),
    }

    def format_line(row):
        timestamp = START + timedelta(minutes=row)

        def expand_placeholder(match):
            if match[1] == "epoch":
                return str(int((timestamp - datetime(1970, 1, 1)).total_seconds()))
            if match[1] in CHOICES:
                return rng.choice(CHOICES[match[1]].split("|"))
            return timestamp.strftime(match[1]) if match[1][0] == "%" else str(value_generators[match[1]]())

        return (
            re.sub(r"\{(\w+|%[^{}]+)\}", expand_placeholder, layout.replace("{m}", MESSAGES[truth[row]]))
            + "\n"
        )

    return list(map(format_line, range(count))), truth


def compute_grouping_accuracy(truth, predicted):
    """Return GA, the fraction of lines in exactly recovered clusters, and FGA, the F1 of such clusters."""
    true_sizes = Counter(truth)
    predicted_sizes = Counter(predicted)
    pairs = Counter(zip(truth, predicted, strict=True))
    exact_sizes = [
        size
        for (true_label, predicted_label), size in pairs.items()
        if size == true_sizes[true_label] == predicted_sizes[predicted_label]
    ]
    return sum(exact_sizes) / len(truth), 2 * len(exact_sizes) / (len(true_sizes) + len(predicted_sizes))
