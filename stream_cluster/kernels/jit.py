"""How kernels are compiled: serial, cached on disk, and free of the GIL so that threads can run them.

numba's own cache checks only a kernel's source file, so it keeps machine code that was inlined from other
files. `_KernelCache` replaces it. Its stamp is computed from the functions and constants in memory, which are
what numba compiles, so a source file that is replaced after its import cannot mislabel an entry.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from numba import config, njit
from numba.extending import is_jitted

_COMMON_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_VERSIONED_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
"""The stamp holds the versions of these packages instead of their code."""
_CODEGEN_OPTIONS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_CHECKSUM_SIZE = sha256().digest_size
_ENTRY_SUFFIX = ".nbi"
"""The suffix of numba's index files, so that commands that clear its cache also clear these entries."""

type _Description = tuple[str, list[Any]]
"""A digest of one function, class or module, and the functions, classes and modules that it refers to."""


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with sums in source order, so that results are independent of batch boundaries."""
    return _compile_cached(function, fastmath={"contract"})


def reordering_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with reassociation, so that sums vectorize. Not for sums over a stream's records."""
    return _compile_cached(function, fastmath={"contract", "reassoc", "nsz"})


def lean_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `reordering_kernel`, without reference counting. `function` must not allocate arrays."""
    return _compile_cached(function, fastmath={"contract", "reassoc", "nsz"}, _nrt=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for inlining into kernels. It cannot be called from Python."""
    return cast(
        F, _create_dispatcher(function, forceinline=True, no_cpython_wrapper=True, fastmath={"contract"})
    )


def _create_dispatcher(function: Any, **options: Any) -> Any:
    # numba adds to a dispatcher's `targetoptions` while it compiles, so the stamp reads this copy.
    function.jit_options = _COMMON_OPTIONS | options
    return njit(**function.jit_options)(function)


def _compile_cached[F: Callable[..., Any]](function: F, **options: Any) -> F:
    dispatcher = _create_dispatcher(function, **options)
    if not config.DISABLE_JIT:
        if _supports_kernel_cache(dispatcher):
            dispatcher._cache = _KernelCache(function)
        else:
            with suppress(RuntimeError):  # no cache directory is writable, so each run compiles
                dispatcher = _create_dispatcher(function, cache=True, **options)
    return cast(F, dispatcher)


def _supports_kernel_cache(dispatcher: Any) -> bool:
    """Whether numba has every internal name that `_KernelCache` depends on."""
    default_cache = getattr(dispatcher, "_cache", None)
    return (
        hasattr(default_cache, "load_overload")
        and hasattr(default_cache, "save_overload")
        and _has_internals()
    )


@cache
def _has_internals() -> bool:
    try:
        from numba.core.caching import CompileResultCacheImpl
        from numba.core.codegen import JITCPUCodegen
        from numba.core.compiler import CompileResult
        from numba.core.cpu import CPUContext
        from numba.core.datamodel import default_manager
        from numba.core.imputils import builtin_registry
        from numba.core.runtime import rtsys
    except ImportError:
        return False
    required_attributes = [
        (CompileResultCacheImpl, "check_cachable filename_base locator rebuild reduce"),
        (CPUContext, "codegen"),
        (CompileResult, "codegen"),
        (JITCPUCodegen, "magic_tuple"),
        (builtin_registry, "functions"),
        (default_manager, "_handlers"),
        (rtsys, "initialize"),
        (sys.modules.get("numba.core.serialize"), "dumps"),
    ]
    return all(hasattr(owner, name) for owner, names in required_attributes for name in names.split())


class _KernelCache:
    """One file per signature and processor: a checksum of the stamp and the payload, then the payload.

    There is no index, and a file is replaced atomically, so no interleaving of writers can pair a stamp with
    another stamp's machine code. A stale, truncated or corrupt file fails the checksum and is not unpickled.
    """

    globals_changed = False
    """Whether a kernel was compiled after a global in its stamp changed. Later kernels may link it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def serializer(self) -> Any:
        """Raises `RuntimeError` if no cache directory is writable."""
        from numba.core.caching import CompileResultCacheImpl

        return CompileResultCacheImpl(self.function)

    @property
    def cache_path(self) -> str | None:
        with suppress(RuntimeError):
            return str(self.serializer.locator.get_cache_path())
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import its whole compiler and SciPy. Compiled code needs only the runtime."""
        from numba.core.runtime import rtsys

        with suppress(Exception):  # any failure is a cache miss
            stamp = compute_stamp(self.function)
            path, key = self.locate_entry(signature, context.codegen())
            entry = path.read_bytes()
            checksum = entry[:_CHECKSUM_SIZE]
            payload = entry[_CHECKSUM_SIZE:]
            if checksum == _compute_checksum(stamp, key, payload):
                stored_signature, reduced_result = pickle.loads(payload)
                if stored_signature == signature:
                    rtsys.initialize(context)
                    return self.serializer.rebuild(context, reduced_result)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        with suppress(Exception):  # the kernel is compiled, so a failed write only costs the next run time
            stamp = compute_stamp(self.function)
            if stamp != _hash_dependencies(self.function, _describe_definition):
                _KernelCache.globals_changed = True
            if self.globals_changed or not self.serializer.check_cachable(result):
                return
            path, key = self.locate_entry(signature, result.codegen)
            payload = dumps((signature, self.serializer.reduce(result)))
            _write_atomically(path, _compute_checksum(stamp, key, payload) + payload)

    def flush(self) -> None:
        """Delete this kernel's entries. `Dispatcher.recompile` calls it."""
        with suppress(OSError, RuntimeError):
            directory = Path(self.serializer.locator.get_cache_path())
            for path in directory.glob(f"{self.serializer.filename_base}.*{_ENTRY_SUFFIX}"):
                path.unlink()

    def locate_entry(self, signature: Any, codegen: Any) -> tuple[Path, str]:
        """The entry's path, and a key that also holds the definitions of the classes in `signature`."""
        target = f"{signature} {codegen.magic_tuple()}"
        name = f"{self.serializer.filename_base}.{sha256(target.encode()).hexdigest()[:16]}{_ENTRY_SUFFIX}"
        class_stamps = "".join(map(compute_stamp, _find_classes(signature)))
        return Path(self.serializer.locator.get_cache_path(), name), target + class_stamps


def _compute_checksum(stamp: str, key: str, payload: bytes) -> bytes:
    return sha256(f"{stamp} {key}\0".encode() + payload).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _find_classes(numba_types: Any) -> Iterator[type]:
    """The named tuple and enum classes in `numba_types`, at any depth."""
    for numba_type in numba_types:
        if hasattr(numba_type, "instance_class"):
            yield numba_type.instance_class
        yield from _find_classes(getattr(numba_type, "types", ()))


@cache
def compute_stamp(definition: Any) -> str:
    """A hash of a function or class, of its transitive dependencies, and of the compiler's versions."""
    return _hash_dependencies(definition, _describe_definition_once)


def _hash_dependencies(root: Any, describe: Callable[[Any], _Description]) -> str:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    options = [str(getattr(config, name, None)) for name in _CODEGEN_OPTIONS]
    stamp = sha256(repr((versions, options)).encode())
    definitions = [root]
    indices = {root: 0}
    for definition in definitions:  # breadth-first: the loop appends to `definitions`
        digest, references = describe(definition)
        for reference in references:
            if reference not in indices:
                indices[reference] = len(definitions)
                definitions.append(reference)
        stamp.update(f"{digest}{[indices[reference] for reference in references]}".encode())
    return stamp.hexdigest()


def _describe_definition(definition: Any) -> _Description:
    references: list[Any] = []
    names: list[str] = []
    parts: list[Any]
    if isinstance(definition, ModuleType):
        parts = _list_registrations(definition)
    elif isinstance(definition, FunctionType):
        names = sorted(set(_find_names(definition.__code__)))
        parts = [
            (definition.__module__, definition.__qualname__, definition.__code__),
            (definition.__defaults__, definition.__kwdefaults__, getattr(definition, "jit_options", None)),
            [cell.cell_contents for cell in definition.__closure__ or ()],
            {name: definition.__globals__[name] for name in names if name in definition.__globals__},
        ]
        if (module := sys.modules.get(definition.__module__)) and _extends_numba(module):
            references.append(module)
    else:
        parts = [definition.__module__, definition.__qualname__, definition.__bases__]
        if issubclass(definition, Enum):
            parts.append({name: member.value for name, member in definition.__members__.items()})
        elif hasattr(definition, "_fields"):
            parts.append((definition._fields, getattr(definition, "_field_defaults", None)))
        else:
            parts.append({name: value for name, value in vars(definition).items() if _is_member(name, value)})
    return sha256(_encode_value(parts, names, references).encode()).hexdigest(), references


_describe_definition_once = cache(_describe_definition)


def _is_member(name: str, value: Any) -> bool:
    return isinstance(value, FunctionType) or not name.startswith("_")


def _find_names(code: CodeType) -> Iterator[str]:
    """The global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_names(constant)


@cache
def _extends_numba(module: ModuleType) -> bool:
    """Whether `module` can register typing or lowering code, which a kernel uses without naming it."""
    prefixes = ("lower_", "overload", "register_model", "type_callable")
    return any(name.startswith(prefixes) and _is_versioned(value) for name, value in vars(module).items())


def _list_registrations(module: ModuleType) -> list[Any]:
    """The functions and classes that `module` defines, its lowerings and data models, and its source.

    The source covers the remaining kinds of registration, such as an anonymous typing function.
    """
    from numba.core.datamodel import default_manager
    from numba.core.imputils import builtin_registry

    definitions = [
        value
        for value in vars(module).values()
        if isinstance(value, FunctionType | type) and value.__module__ == module.__name__
    ]
    lowerings = [entry for entry in builtin_registry.functions if entry[0].__module__ == module.__name__]
    data_models = [entry for entry in default_manager._handlers.items() if entry[0] in definitions]
    return [definitions, lowerings, data_models, Path(str(module.__file__)).read_bytes()]


def _is_versioned(value: Any) -> bool:
    module_name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module_name).partition(".")[0] in _VERSIONED_PACKAGES


def _encode_value(value: Any, names: list[str], references: list[Any]) -> str:
    """Text that is equal across processes for equal values. Functions and classes go to `references`.

    Of a module, only the attributes in `names` are encoded.
    """

    def encode_items(*items: Any) -> str:
        return f"({','.join(_encode_value(item, names, references) for item in items)})"

    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    match value:
        case Enum():
            return encode_items(type(value), value.name)
        case tuple() | list():
            return encode_items(type(value), *value)
        case dict():
            return encode_items(dict, *value.items())
        case set() | frozenset():
            return encode_items(set, *sorted(value, key=repr))
        case np.ndarray():
            return encode_items(
                str(value.dtype), value.shape, value.strides, sha256(value.tobytes()).digest()
            )
        case CodeType():  # without file names and line numbers
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
            return encode_items(
                value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, arguments
            )
        case ModuleType() if _is_versioned(value):
            return value.__name__
        case ModuleType():
            attributes = {name: vars(value)[name] for name in names if name in vars(value)}
            return "".join(  # a module's own name is left out of `names` below it, which ends import cycles
                name + _encode_value(attribute, [other for other in names if other != name], references)
                for name, attribute in attributes.items()
            )
        case FunctionType() | type() if _is_versioned(value):
            return f"{value.__module__}.{value.__qualname__}"
        case FunctionType() | type():
            references.append(value)
            return "reference"
        case property():
            return encode_items(value.fget)
        case _ if is_jitted(value) and not hasattr(value.py_func, "jit_options"):
            return encode_items(value.py_func, value.targetoptions)
        case _ if hasattr(value, "__wrapped__"):  # a dispatcher or an intrinsic
            return encode_items(value.__wrapped__)
        case _:
            return encode_items(type(value), repr(value))
