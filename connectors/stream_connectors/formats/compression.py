"""Decompress gzip, bzip2, xz and zstd: any number of streams, with or without padding between them."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from typing import BinaryIO

from stream_connectors.formats.peekable import PeekableReader, PeekableStream, open_chunks
from stream_connectors.formats.signatures import ZIP_MAGIC

Decompressor = bz2.BZ2Decompressor | lzma.LZMADecompressor | zstd.ZstdDecompressor

_INPUT_CHUNK_BYTES = 1 << 18
_OUTPUT_CHUNK_BYTES = 1 << 20
_MAX_XZ_MEMORY_BYTES = 1 << 28
"""Four times what the highest preset needs. A header may ask for gigabytes."""


def open_decompressed(reader: PeekableReader) -> PeekableReader:
    """Return a reader of the decompressed bytes, or of a workbook's table as CSV, or else `reader`."""
    magic = reader.peek_bytes(10)
    create_decompressor: Callable[[], Decompressor]
    if magic.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=reader.open_remainder())
        return PeekableStream(lambda size, _: stream.read(size))
    if magic.startswith(ZIP_MAGIC):
        from stream_connectors.formats.workbooks import open_workbook

        return open_workbook(reader)
    if magic.startswith(b"BZh") and magic[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        create_decompressor = bz2.BZ2Decompressor
    elif magic.startswith(b"\xfd7zXZ\0"):
        create_decompressor = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _MAX_XZ_MEMORY_BYTES)
    elif magic.startswith(b"\x28\xb5\x2f\xfd") or (magic[1:4] == b"\x2a\x4d\x18" and magic[0] >> 4 == 5):
        create_decompressor = zstd.ZstdDecompressor
    else:
        return reader
    return open_chunks(_decompress_streams(reader.open_remainder(), create_decompressor))


def _decompress_streams(file: BinaryIO, create_decompressor: Callable[[], Decompressor]) -> Iterator[bytes]:
    """Yield the content of every stream. `BZ2File` and `LZMAFile` stop silently at padding or corruption."""
    compressed = b""
    while compressed := compressed or file.read(_INPUT_CHUNK_BYTES):
        if not (compressed := compressed.lstrip(b"\0")):
            continue
        decompressor = create_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (compressed := compressed or file.read(_INPUT_CHUNK_BYTES)):
                raise EOFError("the compressed file ended before the end of its last stream")
            yield decompressor.decompress(compressed, _OUTPUT_CHUNK_BYTES)
            compressed = b""
        compressed = decompressor.unused_data
