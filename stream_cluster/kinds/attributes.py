"""The attributes by which records are counted and queried, and their defaults for tables and documents."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.errors import SettingsError
from stream_cluster.tabular.columns import encode_classes

LEVELS = (None, "trace", "debug", "info", "warning", "error", "critical")
"""In ascending severity. A level is stored as its index, and 0 means that a record has none."""
FACET_SEPARATOR = "\n"
_POD_LOG_PATH = re.compile(r"/pods/[^/_]+_[^/_]+_[^/_]+/([^/]+)/\d+\.log[^/]*$")
"""The kubelet writes pods/NAMESPACE_POD_UID/CONTAINER/RESTART_COUNT.log."""


class Categories(NamedTuple):
    """A dictionary-encoded string for each record. `names` may have repeated and unused entries."""

    names: Sequence[str]
    indices: Ints
    """For each record, its index in `names`, or -1 if it has no value."""


class RecordAttributes(NamedTuple):
    """The attributes of the valid records of a batch. None means that no record has that attribute."""

    services: Categories | None = None
    """Who wrote each record. A record without one is counted under its file or topic."""
    levels: Ints | None = None
    """Indices in `LEVELS`."""
    facets: Categories | None = None
    """What went wrong: items such as `exception=KeyError` or `status=5xx`, joined by `FACET_SEPARATOR`."""


@runtime_checkable
class TemplateModel(Protocol):
    """A model that gives each record a template id that stays valid, so it can be counted at once."""

    def reserve_ids(self, count: int) -> None:
        """Never assign an id below `count`. Called before any learning, when a stream's kind is revised."""

    def get_aliases(self) -> Ints:
        """Return shape (n, 2): each id that has merged, and the id that it resolves to."""

    def get_templates(self) -> dict[int, str]:
        """Return the text of each active template, by id."""

    def merge_templates(self, other: Self) -> Ints:
        """Do `merge`, and return shape (n, 2): each active id of `other`, and its id in this model."""


def get_default_service(source: str) -> str:
    """Return the service of the records that name none: their source, or the container of a pod's log."""
    match = _POD_LOG_PATH.search(source)
    return match[1] if match else source


def parse_level(name: str) -> int:
    """Return the index in `LEVELS` of a level that a user has typed."""
    level = {"warn": "warning", "fatal": "critical"}.get(name.lower(), name.lower())
    if level not in LEVELS:
        raise SettingsError(f"a level must be one of {', '.join(filter(None, LEVELS))}, got {name!r}")
    return LEVELS.index(level)


def hash_text(text: str) -> int:
    """Return a 64-bit hash. Saved states contain these values, so the function must not change."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def read_categories(records: pa.RecordBatch, column_name: str | None) -> Categories | None:
    """Return the values of a column as text, or None if `records` lacks it."""
    if column_name is None or column_name not in records.schema.names:
        return None
    indices, names = encode_classes(records, column_name)
    return Categories(names, indices.astype(np.int64))
