"""One table in many CSV variants, and functions that parse in-memory content."""

from datetime import datetime

from stream_connectors import ReadOptions, read_bytes
from tests.connectors.helpers import (
    extract_records,
)

ROWS = [
    {"city": "Zürich", "price": 1234.5, "member": True, "day": datetime(2024, 3, 1)},
    {"city": "São Paulo", "member": False, "day": datetime(2024, 3, 14)},
    {"city": "Lyon, Rhône", "price": -0.25, "member": True, "day": datetime(2024, 12, 2)},
]
CLEAN = (
    "city,price,member,day\nZürich,1234.5,true,2024-03-01\nSão Paulo,,false,2024-03-14\n"
    '"Lyon, Rhône",-0.25,true,2024-12-02\n'
)
GERMAN = (
    "city;price;member;day\nZürich;1.234,5;WAHR;01.03.2024\nSão Paulo;#NV;FALSCH;14.03.2024\n"
    "Lyon, Rhône;-0,25;WAHR;02.12.2024\n"
)
AMERICAN = (
    'city, price, member, day\nZürich, "$1,234.50", TRUE, 3/1/2024\nSão Paulo , N/A, False, 3/14/2024\n'
    '"Lyon, Rhône", ($0.25), True, "Dec 2, 2024"'
)
ENCODED_VARIANTS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "bare returns": CLEAN.replace("\n", "\r").encode(),
    "utf-16 and tabs": CLEAN.replace(",", "\t").replace("\t R", ", R").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "german": GERMAN.encode("cp1252"),
    "american": AMERICAN.encode(),
    "decomposed": CLEAN.replace("ü", "u\u0308").replace("o P", "o\u00a0P").encode(),
    "titles": f"Sales, by city\nExported:,2024-05-06,,\n\n{CLEAN}".encode(),
    "sep line": f"sep=;\n{GERMAN}".encode(),
    "empty rows": CLEAN.replace("\n", '\n,,,\n \n"","","",""\n').encode(),
    "units and totals": (CLEAN.replace("day\n", "day\n,€,,\n") + "Total,1234.25,,\n").encode(),
    "a footer": (CLEAN + "\nTotal (3),1234.25,,\nAverage,617.1,,\n,,,\nSource: a shop\n").encode(),
    "joined files": CLEAN.replace("São", "city,price,member,day\nSão").encode(),
    "trailing delimiters": CLEAN.replace("\n", ",\n").replace("day,", "day").encode(),
    "one trailing delimiter": CLEAN.replace("14\n", "14,,\n").encode(),
}


def parse_content(content, name="t.csv", **options):
    content = content.encode() if isinstance(content, str) else content
    return list(read_bytes(content, ReadOptions(**options), name))


def parse_column(cells, delimiter=";", **options):
    content = f"n{delimiter}x\n" + "".join(f"{n}{delimiter}{cell}\n" for n, cell in enumerate(cells))
    return [row.get("x") for row in extract_records(parse_content(content, **options))]
