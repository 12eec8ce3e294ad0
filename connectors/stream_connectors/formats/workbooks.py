"""Read an xlsx workbook as CSV, so that titles, totals and types are handled as in any other table."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import batched, chain, dropwhile, islice
from typing import Any, BinaryIO

from stream_connectors.contract import SourceError, require_extra
from stream_connectors.formats.layout import MAX_DETECTION_LINES
from stream_connectors.formats.peekable import PeekableReader, open_chunks, open_seekable
from stream_connectors.formats.signatures import UnsupportedFormatError

MAX_SHARED_PART_BYTES = 1 << 26
"""Bounds the shared strings and the styles, which openpyxl holds in memory, unlike the rows."""
_WORKBOOK_MEMBER = "xl/workbook.xml"
_SHARED_MEMBERS = ("xl/sharedStrings.xml", "xl/styles.xml")
_DESCRIPTIONS_BY_MEMBER = {
    _WORKBOOK_MEMBER: "an xlsx workbook",
    "xl/workbook.bin": "an xlsb workbook: save it as CSV or xlsx",
    "word/document.xml": "a Word document: convert it to text",
    "ppt/presentation.xml": "a PowerPoint presentation: convert it to text",
    "META-INF/manifest.xml": "an OpenDocument file: save it as CSV, xlsx or text",
    "META-INF/container.xml": "an EPUB book: convert it to text",
    "META-INF/MANIFEST.MF": "a Java archive",
}


def describe_zip_document(member_names: list[str]) -> str | None:
    """Return what a ZIP file with these members is, or None if it is a plain archive."""
    return next((text for name, text in _DESCRIPTIONS_BY_MEMBER.items() if name in member_names), None)


def open_workbook(reader: PeekableReader) -> PeekableReader:
    """Return a reader of the first sheet that has a table. Reading raises if the ZIP file is no workbook."""
    notices: list[str] = []
    csv_reader = open_chunks(_iter_csv_chunks(reader, notices))
    csv_reader.notices = notices
    return csv_reader


def _iter_csv_chunks(reader: PeekableReader, notices: list[str]) -> Iterator[bytes]:
    with open_seekable(reader) as file:
        _check_workbook(file)
        require_extra("openpyxl", "xlsx", "reading a workbook")
        yield "\ufeff".encode()  # declares the encoding
        try:
            for rows in batched(_iter_rows(file, notices), MAX_DETECTION_LINES, strict=False):
                text = io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(rows)
                yield text.getvalue().encode(errors="replace")
        except (zipfile.BadZipFile, SyntaxError, LookupError, TypeError, ValueError) as error:
            raise SourceError(f"the workbook is corrupt: {error}") from error


def _check_workbook(file: BinaryIO) -> None:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise UnsupportedFormatError("an incomplete or corrupt ZIP archive or workbook") from None
    if _WORKBOOK_MEMBER not in archive.namelist():
        raise UnsupportedFormatError(
            describe_zip_document(archive.namelist())
            or "a ZIP archive that is piped, nested or has no .zip suffix: extract it first"
        )
    shared_bytes = sum(
        member.file_size for member in archive.infolist() if member.filename in _SHARED_MEMBERS
    )
    if shared_bytes > MAX_SHARED_PART_BYTES:
        raise SourceError(
            f"the workbook has {shared_bytes >> 20} MiB of text and styles, "
            f"more than {MAX_SHARED_PART_BYTES >> 20} MiB: save it as CSV"
        )


def _iter_rows(file: BinaryIO, notices: list[str]) -> Iterator[list[Any]]:
    """Yield the rows of the visible sheet with the most cells in its first rows; the first one in a tie."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
        sheets = load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
    samples = {}
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers declare too few rows
        samples[sheet] = [_trim_row(row) for row in islice(sheet.values, MAX_DETECTION_LINES)]
    sheets = [sheet for sheet in sheets if any(samples[sheet])]
    if not sheets:
        return
    selected = max(sheets, key=lambda sheet: (sheet.sheet_state == "visible", sum(map(len, samples[sheet]))))
    if other_titles := [repr(sheet.title) for sheet in sheets if sheet is not selected]:
        notices.append(f"read the sheet {selected.title!r}, and left out {', '.join(other_titles)}")
    rows = [row for row in samples[selected] if row]
    column_count = max(map(len, rows))
    margin = min(next(j for j, cell in enumerate(row) if cell is not None) for row in rows)
    for row in chain(samples[selected], map(_trim_row, islice(selected.values, MAX_DETECTION_LINES, None))):
        cells = row[margin:] if all(cell is None for cell in row[:margin]) else row
        yield [*map(_format_cell, cells), *[None] * (column_count - len(row))]


def _trim_row(row: tuple[Any, ...]) -> list[Any]:
    return list(dropwhile(lambda cell: cell is None, reversed(row)))[::-1]


def _format_cell(cell: Any) -> Any:
    return cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell
