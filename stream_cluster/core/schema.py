"""The registry of the classes that can be stored: a stable tag and a list of fields for each.

`schema.json` records both, and the module that defines each class, so that loading imports only what a
file needs. `python -m tests.state.write_schema` regenerates it. A class can be renamed or moved freely;
a change of its tag or its fields changes the format, and needs a step in `migrations.py`.
"""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stream_cluster.errors import InputError

SCHEMA_PATH = Path(__file__).with_name("schema.json")

CLASS_BY_TAG: dict[str, type] = {}
TAG_BY_CLASS: dict[type, str] = {}
_EXTENSIBLE_CLASSES: list[type] = []
_PROJECT_PACKAGES = ("stream_cluster.", "stream_connectors.")


def stored[C: type](tag: str, *, is_extensible: bool = False) -> Callable[[C], C]:
    """Register a class for serialization under `tag`.

    Its fields are those of the dataclass or named tuple, or else the attributes that its methods assign.
    They may hold JSON values, tuples, bytes, arrays, Arrow batches, NumPy generators and other stored
    objects. Derived data belongs in a `cached_property`, which is not stored.

    Users may subclass a class that `is_extensible`, and add attributes to it and to its subclasses.
    """

    def register_class(cls: C) -> C:
        CLASS_BY_TAG[tag] = cls
        TAG_BY_CLASS[cls] = tag
        if is_extensible:
            _EXTENSIBLE_CLASSES.append(cls)
        return cls

    return register_class


def is_extensible(cls: type) -> bool:
    return issubclass(cls, tuple(_EXTENSIBLE_CLASSES))


def is_derived_attribute(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), cached_property | property)


@cache
def get_field_names(cls: type[Any]) -> tuple[str, ...]:
    """Return the declared fields of a registered class. A `dict` subclass has none."""
    if issubclass(cls, tuple):
        return tuple(vars(cls)["_fields"])
    if is_dataclass(cls):
        return tuple(field.name for field in fields(cls))
    bases = [base for base in cls.__mro__ if base is cls or base.__module__.startswith(_PROJECT_PACKAGES)]
    assigned = {name for base in bases for name in vars(base)["__static_attributes__"]}
    return tuple(sorted(name for name in assigned if not is_derived_attribute(cls, name)))


def find_base_tag(cls: type) -> str:
    """Return the tag of `cls`, or of its nearest registered base class."""
    return next(TAG_BY_CLASS[base] for base in cls.__mro__ if base in TAG_BY_CLASS)


@cache
def read_schema() -> dict[str, dict[str, Any]]:
    return dict(json.loads(SCHEMA_PATH.read_bytes()))


def find_class(tag: str) -> Any:
    if tag not in CLASS_BY_TAG and tag in read_schema():
        import_module(read_schema()[tag]["module"])
    if tag not in CLASS_BY_TAG:
        raise InputError(f"the saved state holds an object with the unknown tag {tag!r}")
    return CLASS_BY_TAG[tag]


def add_working_directory_to_path() -> None:
    """Append it, so that a file in the working directory cannot shadow a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_user_class(name: str) -> type:
    """Return the user's subclass of an extensible class, given as `module:QualifiedName`.

    The name comes from a file, so a module is imported only if its source defines a class of that name.
    """
    module_name, _, qualified_name = name.partition(":")
    add_working_directory_to_path()
    try:
        if module_name not in sys.modules and not _defines_class(module_name, qualified_name.split(".")[0]):
            raise ImportError(f"no module {module_name!r} defines it")
        cls: Any = import_module(module_name)
        for part in qualified_name.split("."):
            cls = getattr(cls, part)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(
            f"the saved state holds the model class {name!r}, which cannot be imported ({error}): "
            "run the command in that module's directory, or add the directory to PYTHONPATH"
        ) from None
    if not (isinstance(cls, type) and is_extensible(cls)):
        raise InputError(f"the saved state names {name!r}, which is not a model class")
    return cls


def _defines_class(module_name: str, class_name: str) -> bool:
    """Inspect the module's source without running it or its parent packages."""
    package, *submodules = module_name.split(".")
    spec = None if package in sys.stdlib_module_names else find_spec(package)
    for submodule in submodules:
        spec = spec and PathFinder.find_spec(submodule, spec.submodule_search_locations or [])
    if not (spec and spec.origin and spec.has_location):
        return False
    definition = rb"^\s*class %s[(\[]" % re.escape(class_name).encode()
    return re.search(definition, Path(spec.origin).read_bytes(), re.MULTILINE) is not None
