"""Convert between Python values and a JSON tree with a list of arrays.

A node is a JSON scalar or a list that starts with its type:

    ["json", value]                      lists and dicts that JSON represents exactly
    ["list" | "tuple", nodes]            ["dict", [[key, value], ...]]
    ["bytes", Latin-1 text]              ["generator", state of a NumPy generator]
    ["array" | "arrow", array index]     ["mapping", tag, dict node]
    ["object", tag, {field: node}]       followed by `module:Class` for a user's subclass
    ["same", object index]               a second reference; objects are numbered in document order
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core import schema
from stream_cluster.errors import InputError

_STRING_TYPE = frozenset({str})
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})


@dataclass(eq=False)
class RawObject:
    """A stored object before its class is instantiated. Migrations edit these."""

    tag: str
    fields: dict[str, Any]
    user_class: str | None = None


def _is_json(value: Any) -> bool:
    """Whether JSON round-trips `value`. Most of a snapshot does, and then needs no node for each item."""
    if type(value) is dict:
        if not _STRING_TYPE.issuperset(map(type, value)):
            return False
        value = value.values()
    elif type(value) is not list:
        return False
    return _SCALAR_TYPES.issuperset(map(type, value)) or all(
        type(item) in _SCALAR_TYPES or _is_json(item) for item in value
    )


def _describe_mismatch(cls: type, field_names: set[str]) -> str:
    """Return how `field_names` differ from the declared fields of `cls`, or "" if they match."""
    declared = set(schema.get_field_names(cls))
    missing = declared - field_names
    unexpected = set() if schema.is_extensible(cls) else field_names - declared
    differences = (("missing", missing), ("unexpected", unexpected))
    return "; ".join(f"{label} fields: {', '.join(sorted(names))}" for label, names in differences if names)


class TreeEncoder:
    """Builds the tree. Shared objects and arrays are stored once."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self._array_indices: dict[int, int] = {}
        self._object_indices: dict[int, int] = {}
        self._object_count = 0

    def encode_value(self, value: Any) -> Any:
        cls = type(value)
        if cls in _SCALAR_TYPES:
            return value
        if _is_json(value):
            return ["json", value]
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return ["array", self._add_array(value)]
        if cls is dict:
            return ["dict", [[self.encode_value(key), self.encode_value(v)] for key, v in value.items()]]
        if cls in (list, tuple):
            return [cls.__name__, [self.encode_value(item) for item in value]]
        if cls in schema.TAG_BY_CLASS and isinstance(value, dict):
            return ["mapping", schema.TAG_BY_CLASS[cls], self.encode_value(dict(value))]
        if cls in schema.TAG_BY_CLASS or cls is RawObject or schema.is_extensible(cls):
            return self._encode_object(value)
        if isinstance(value, bytes):
            return ["bytes", value.decode("latin-1")]
        if isinstance(value, np.random.Generator):
            return ["generator", value.bit_generator.state]
        if isinstance(value, pa.RecordBatch):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, value.schema) as writer:
                writer.write_batch(value)
            return ["arrow", self._add_array(np.frombuffer(sink.getvalue(), np.uint8))]
        raise TypeError(f"a value of type {cls.__name__} cannot be saved")

    def _add_array(self, array: Any) -> int:
        if id(array) not in self._array_indices:
            self._array_indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._array_indices[id(array)]

    def _encode_object(self, value: Any) -> Any:
        if id(value) in self._object_indices:
            return ["same", self._object_indices[id(value)]]
        # Named tuples are values: whether equal ones are identical must not change the file.
        if not isinstance(value, tuple):
            self._object_indices[id(value)] = self._object_count
        self._object_count += 1
        raw = value if isinstance(value, RawObject) else _to_raw_object(value)
        fields = {name: self.encode_value(item) for name, item in raw.fields.items()}
        return ["object", raw.tag, fields, *filter(None, [raw.user_class])]


def _to_raw_object(value: Any) -> RawObject:
    cls: type = type(value)
    tag = schema.find_base_tag(cls)
    if isinstance(value, tuple):
        return RawObject(tag, dict(zip(schema.get_field_names(cls), value, strict=True)))
    fields = {
        name: v for name, v in sorted(vars(value).items()) if not schema.is_derived_attribute(cls, name)
    }
    if cls not in schema.TAG_BY_CLASS:
        return RawObject(tag, fields, f"{cls.__module__}:{cls.__qualname__}")
    if mismatch := _describe_mismatch(cls, set(fields)):
        raise TypeError(f"a {cls.__name__} cannot be saved: {mismatch}")
    return RawObject(tag, fields)


class TreeDecoder:
    """Builds the values, and checks each object's fields against those that its class declares."""

    def __init__(self, arrays: list[Any]) -> None:
        self.arrays = arrays
        self.objects: list[Any] = []

    def decode_node(self, node: Any) -> Any:
        match node:
            case ["json", value]:
                return value
            case ["array", index]:
                return self.arrays[index]
            case ["dict", pairs]:
                return {self.decode_node(key): self.decode_node(item) for key, item in pairs}
            case ["list", items]:
                return [self.decode_node(item) for item in items]
            case ["tuple", items]:
                return tuple(self.decode_node(item) for item in items)
            case ["bytes", text]:
                return text.encode("latin-1")
            case ["generator", state]:
                generator = np.random.default_rng()
                generator.bit_generator.state = state
                return generator
            case ["arrow", index]:
                return pa.ipc.open_stream(pa.py_buffer(self.arrays[index])).read_next_batch()
            case ["mapping", tag, items]:
                return schema.find_class(tag)(self.decode_node(items))
            case ["same", index]:
                return self.objects[index]
            case ["object", tag, fields, *user_class]:
                return self._decode_object(tag, fields, *user_class)
            case [node_type, *_]:
                raise InputError(f"the saved state is corrupt: it holds a node of type {node_type!r}")
        return node

    def _decode_object(self, tag: str, fields: dict[str, Any], user_class: str | None = None) -> Any:
        cls = schema.find_class(tag)
        if user_class:
            cls = schema.import_user_class(user_class)
        elif mismatch := _describe_mismatch(cls, set(fields)):
            raise InputError(f"the saved state does not match this release's {tag!r} object: {mismatch}")
        is_tuple = issubclass(cls, tuple)
        # The instance is registered before its fields are decoded, since they may refer back to it.
        instance = None if is_tuple else object.__new__(cls)
        self.objects.append(instance)
        values = {name: self.decode_node(item) for name, item in fields.items()}
        if is_tuple:
            return cls(**values)
        vars(instance).update(values)
        return instance
