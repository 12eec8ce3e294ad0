"""Recognize the formats that hold no readable records, so that each is refused by name."""

import re

from stream_connectors.contract import SourceError

ZIP_MAGIC = b"PK\3\4"
TAR_PATTERN = rb"(?s:.{257})ustar(?:\x0000|  \x00)"

_EXPORT = "export it as CSV, JSON Lines or Parquet"
_EXTRACT = "extract it first"
_CONVERT = "convert it to text"
_BINARY_FORMATS = {
    TAR_PATTERN: f"a tar archive that is piped, nested or has no .tar suffix: {_EXTRACT}",
    ZIP_MAGIC: f"a ZIP archive within another file: {_EXTRACT}",
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive: {_EXTRACT}",
    rb"Rar!\x1a\x07": f"a RAR archive: {_EXTRACT}",
    rb"!<arch>\n": f"an ar archive: {_EXTRACT}",
    rb"07070[127][0-9A-Fa-f]{70}|\xc7\x71[^\n]*\x00": f"a cpio archive: {_EXTRACT}",
    rb"\x1f\x8b\x08|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|BZh\d1AY&SY": "compressed twice: decompress it once",
    rb"\x04\x22\x4d\x18": "LZ4 data: decompress it first",
    rb"\x1f\x9d": "Unix compress (.Z) data: decompress it first",
    rb"\xff\x06\x00\x00sNaPpY": "Snappy data: decompress it first",
    rb"LZIP\x01|\x5d\x00\x00|\x89LZO\x00": "lzip, LZMA or LZO data: decompress it first",
    rb"\xd0\xcf\x11\xe0": "an Office document (xls, doc, msg): save it as CSV, xlsx or text",
    rb"SQLite format": f"a SQLite database: {_EXPORT}",
    rb"(?s:.{8})DUCK[\x00-\x7f]\x00": f"a DuckDB database: {_EXPORT}",
    rb"PGDMP\x01": f"a PostgreSQL dump: {_EXPORT}",
    rb"Obj\x01": f"an Avro file: {_EXPORT}",
    rb"ORC[\x00-\x1f]": f"an ORC file: {_EXPORT}",
    rb"FEA1": f"a Feather version 1 file: {_EXPORT}",
    rb"\x89HDF\r\n": f"an HDF5 file: {_EXPORT}",
    rb"CDF[\x01\x02\x05]": f"a NetCDF file: {_EXPORT}",
    rb"\x93NUMPY": f"a NumPy array file: {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle: {_EXPORT}",
    rb"MATLAB \d\.\d MAT-file": f"a MATLAB file: {_EXPORT}",
    rb"RD[XA][23]\n|X\n\x00\x00\x00": f"an R data file: {_EXPORT}",
    rb"\$FL[23]@": f"an SPSS file: {_EXPORT}",
    rb"<stata_dta>": f"a Stata file: {_EXPORT}",
    rb"HEADER RECORD\*{7}LIB": f"a SAS transport file: {_EXPORT}",
    rb"LPKSHHRH": "a systemd journal: pipe it in with journalctl -o json",
    rb"ElfFile\x00": f"a Windows event log: {_EXPORT}",
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\n\r\r\n(?s:.{4})M<\+\x1a": f"a packet capture: {_EXPORT}",
    rb"%PDF-": f"a PDF document: {_CONVERT}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*": "an image, not text",
    rb"RIFF(?s:.{4})(?:WAVE|AVI |WEBP)|OggS\x00|fLaC|ID3[\x02-\x04]|\x00(?s:.{3})ftyp": "a media file",
    rb"\x7fELF|MZ\x90\x00": "an executable, not text",
}
_TEXT_FORMATS = {
    rb"(?i)\s*(?:<[?!][^>]*>\s*)*?<(?:!doctype html|html[\s>])": "an HTML page: give it the suffix .html",
    rb"\s*<\?xml\s|\s*<[\w:.-]+\s[^>]*\bxmlns[:=]": f"an XML document: {_EXPORT}",
    rb"From \S+ +\w{3} \w{3} [^\n]*\n[\w-]+: ": "an mbox mailbox: save each message as a text file",
    rb"(?i)(?=(?:.+\n)*?from: )(?=(?:.+\n)*?mime-version: )[\w-]+: ": f"an e-mail message: {_CONVERT}",
    rb"BEGIN:V(?:CALENDAR|CARD)": f"an iCalendar or vCard file: {_EXPORT}",
    rb"\{\\rtf1": f"an RTF document: {_CONVERT}",
    rb"%!PS": f"a PostScript document: {_CONVERT}",
    rb"(?i)(?:%[^\n]*\n|\s)*+@relation\s": f"an ARFF file: {_EXPORT}",
    rb"%%MatrixMarket": f"a Matrix Market file: {_EXPORT}",
    rb"%YAML \d": f"a YAML document: {_EXPORT}",
    rb"(?:--\s*\n)?-- (?:MySQL|MariaDB|PostgreSQL database) dump|PRAGMA foreign_": f"an SQL dump: {_EXPORT}",
    rb"-----BEGIN [A-Z ]+-----": "a key, a certificate or an encrypted message",
    rb"version https://git-lfs\.github\.com/spec/": "a Git LFS pointer: fetch the file with git lfs pull",
    rb'\s*\{\s*"cells":\s*\[\s*\{\s*"(?:cell_type|attachments)"': f"a Jupyter notebook: {_CONVERT}",
}
_SIGNATURE_BYTES = 8192
_MAX_CONTROL_FRACTION = 0.02
"""Text has few control characters, whereas 20 of the 256 random byte values count as one."""


class UnsupportedFormatError(SourceError):
    """A file in a format that has no records. When reading a directory, it is skipped with a note."""


def check_format(raw: bytes, data: bytes, is_declared_log: bool) -> None:
    """Raise `UnsupportedFormatError` for the prefix `raw` of a foreign format. `data` is its UTF-8 form."""
    for pattern, description in _BINARY_FORMATS.items():
        if re.match(pattern, raw):
            raise UnsupportedFormatError(description)
    data = data[:_SIGNATURE_BYTES]
    for pattern, description in () if is_declared_log else _TEXT_FORMATS.items():
        if re.match(pattern, data):
            raise UnsupportedFormatError(f"{description} (--as logs reads its lines)")
    # A crash or copytruncate rotation leaves runs of NUL in a log, so they do not indicate binary data.
    sample = re.sub(rb"\0{8,}", b"", data)
    control_count = len(sample) - len(sample.translate(None, bytes([*range(7), *range(14, 27)])))
    if b"\0" in data and control_count > _MAX_CONTROL_FRACTION * len(sample) + 2:
        raise UnsupportedFormatError("binary data that is neither Parquet nor Arrow")
