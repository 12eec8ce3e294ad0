"""Find what went wrong in a record: an exception type, an error field, a status or an exit code."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.kinds.attributes import FACET_SEPARATOR, Categories
from stream_cluster.kinds.logs.causes import find_cause
from stream_cluster.kinds.logs.layers.base import Header, Span
from stream_cluster.kinds.logs.layers.fields import QUOTED_TEXT
from stream_cluster.kinds.logs.spans import TextSpans

MAX_FACET_VALUE_CHARS = 80

_HINTS = ("err", "exception", "exit", "status")
_MAX_NUMBER_DIGITS = 3
_ASSIGNMENT = r'(?:\\?")?\s?[=:]\s?'
_EXCEPTION = re.compile(
    r"(?<![\w$.])(?:[\w$]++\.)*+(?P<type>[A-Z]\w*(?:Error|Exception))(?=:|\s*$|\\[nr]|\\?\"| \()"
    r"|^(?:Caused by: )?(?:[\w$]++\.){2,}+(?P<masked_type>0)(?=: |$)",
    re.MULTILINE,
)
_ERROR = re.compile(
    rf"(?<![\w.-])(?:error|err|error\.message|error_message|errorMessage|errorCode|errmsg)"
    rf'(?:{_ASSIGNMENT}(?P<quoted>{QUOTED_TEXT})|=\\"(?P<escaped>[^"]*)\\"|=(?P<bare>[^\s,\]]+))'
)
_EMPTY_ERRORS = frozenset({"", "null", "nil", "<nil>", "none", "false", "true", "success", "ok", "<*>"})
_NUMBER = re.compile(
    rf"(?i:\bexit(?:ed)?[ _]?(?:with )?(?:exit |non-zero )*(?:code|status)"
    rf"|, status(?==0/))\W{{1,4}}(?P<exit_code>0)"
    rf'|\b(?i:status(?:_?code)?|http_status){_ASSIGNMENT}"?(?P<status>0)(?![.\w])'
)
_MASKED_VALUE = re.compile(r"[^\s\"']*0[^\s\"':,]*|(?<!\S)/[^\s:,]+|\\\"[^\"]*\\\"|'[^']*'")


class Facets(NamedTuple):
    """The facets that are equal in all lines with one skeleton."""

    error: str
    """The text of an error field, with its values masked."""
    number_name: str
    """The meaning of the number that the anchors locate: "status", "exit_code" or ""."""


def find_facets(skeleton: str, header: Header) -> tuple[Facets, Span | None, Span | None] | None:
    """Return the constant facets and the spans of the exception type and the number, or None."""
    message = skeleton[header.message_start : header.message_end]
    cause = None if header.request else find_cause(message)
    if not cause and not any(map(skeleton.lower().__contains__, _HINTS)) and "\n" not in skeleton[:-1]:
        return None
    exceptions = (
        list(_EXCEPTION.finditer(skeleton))
        if "Error" in skeleton or "Exception" in skeleton or "\n" in skeleton[:-1]
        else []
    )
    # Python prints the exception that was raised last; other runtimes print it before its causes.
    exception = exceptions[-("Traceback (" in skeleton)] if exceptions else None
    error = _find_error_text(skeleton) or (message[slice(*cause)].lower() if cause else "")
    number = None if header.request else _NUMBER.search(skeleton)  # a route has its status in its template
    if not (exception or error or number):
        return None
    return (
        Facets(error, (number and number.lastgroup) or ""),
        exception.span(exception.lastindex or 0) if exception else None,
        number.span(number.lastindex or 0) if number else None,
    )


def combine_facets(
    facets: list[Facets], facet_indices: Ints, exceptions: TextSpans, numbers: TextSpans
) -> Categories:
    """Return the facets of each line, from the constant ones of its skeleton and from its spans."""
    types = exceptions.encode_texts()
    shape = (len(facets), len(types.names) + 1, 10**_MAX_NUMBER_DIGITS)
    keys = np.ravel_multi_index(
        (facet_indices, types.indices + 1, numbers.parse_integers(_MAX_NUMBER_DIGITS)), shape
    )
    encoded = pa.array(keys).dictionary_encode()
    names = []
    for index, type_index, number in zip(
        *np.unravel_index(encoded.dictionary.to_numpy(), shape), strict=True
    ):
        error, number_name = facets[index]
        exception_type = types.names[type_index - 1] if type_index else ""
        values = {
            "exception": exception_type if exception_type.endswith(("Error", "Exception")) else "",
            "error": error,
            "status": "5xx" if number_name == "status" and number // 100 == 5 else "",
            "exit_code": number if number_name == "exit_code" else "",
        }
        names.append(FACET_SEPARATOR.join(f"{name}={value}" for name, value in values.items() if value))
    name_indices = np.array([index if name else -1 for index, name in enumerate(names)])
    return Categories(names, name_indices[encoded.indices.to_numpy()])


def _find_error_text(skeleton: str) -> str:
    if not (match := _ERROR.search(skeleton)):
        return ""
    text = (
        match["quoted"][1:].removesuffix('"') if match["quoted"] else match["escaped"] or match["bare"] or ""
    )
    text = " ".join(_MASKED_VALUE.sub("<*>", text.partition("\\n")[0]).split())
    return "" if text.lower() in _EMPTY_ERRORS else text[:MAX_FACET_VALUE_CHARS]
