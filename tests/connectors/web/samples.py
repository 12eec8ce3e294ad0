"""Sample pages and WARC records, and functions that read them."""

import gzip

from stream_connectors import ReadOptions, open_source, read_all

ARTICLE_TEXT = "Комета прошла рядом с Землёй, и астрономы наблюдали её хвост всю ночь."


def build_html(title="Комета", charset="utf-8"):
    return f"""<!doctype html><html><head><meta charset="{charset}"><title> {title} </title>
    <link rel="canonical" href="https://news.example/comet"><script>track()</script></head><body>
    <nav><a href="/">Home</a></nav><article><p>{ARTICLE_TEXT}</p></article>
    <footer>Imprint</footer></body></html>
    """.encode(charset)


def build_warc_record(record_type, body, media_type="application/http; msgtype=response"):
    header = f"WARC/1.0\r\nWARC-Type: {record_type}\r\nWARC-Target-URI: https://a.example/\r\n"
    header += f"Content-Type: {media_type}\r\n"
    return f"{header}Content-Length: {len(body)}\r\n\r\n".encode() + body + b"\r\n\r\n"


def build_response_record(body, headers="Content-Type: text/html", status="200 OK"):
    return build_warc_record("response", f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body)


def read_nonempty_batches(path, positions=None, **options):
    return [batch for batch in read_all([open_source(path, ReadOptions(**options))], positions) if len(batch)]


def extract_column(page_batches, name="text"):
    return [value for batch in page_batches for value in batch.records[name].to_pylist()]


ARCHIVE = [
    build_warc_record("warcinfo", b"software: test", "application/warc-fields"),
    build_response_record(build_html()),
    build_warc_record("request", b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request"),
    build_response_record(gzip.compress(build_html()), "Content-Type: text/html\r\nContent-Encoding: gzip"),
    build_response_record(
        build_html(), "Content-Type: text/html; charset=nonsense\r\nContent-Encoding: gzip"
    ),
    build_response_record(b"\x89PNG", "Content-Type: image/png"),
    build_response_record(build_html(), status="404 Not Found"),
    build_response_record(ARTICLE_TEXT.encode("koi8-r"), "Content-Type: text/plain; charset=koi8-r"),
    build_response_record(ARTICLE_TEXT.encode(), "Content-Type: text/plain; charset=nonsense"),
    build_warc_record("conversion", f"Комета\n{ARTICLE_TEXT}".encode(), "text/plain"),
]
TEXTS = [
    ARTICLE_TEXT,
    ARTICLE_TEXT,
    ARTICLE_TEXT,
    None,
    None,
    ARTICLE_TEXT,
    ARTICLE_TEXT,
    f"Комета\n{ARTICLE_TEXT}",
]
