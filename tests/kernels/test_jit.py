"""The kernel cache. The tests use subprocesses, since a process loads a kernel only once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stream_cluster.kernels import jit

KMEANS_PROGRAM = """
import sys
from stream_cluster.batch import kmeans
print(kmeans([0, 1, 10, 11], 2).inertia, "scipy.linalg" in sys.modules, "sklearn" in sys.modules)
"""
IMPORT_JIT = f"from {jit.__name__} import inline, kernel\n"
SCALING_MODULE = IMPORT_JIT + "from factors import FACTOR\n@kernel\ndef scale(x):\n    return FACTOR * x\n"
PRINT_RESULT = "from scaling import scale\nprint(scale(21), sum(scale.stats.cache_hits.values()))\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "factors.py").write_text("FACTOR = 2\n")
    (tmp_path / "scaling.py").write_text(SCALING_MODULE)
    return tmp_path


def run_program(directory, program=PRINT_RESULT, **variables):
    """The words that `program` prints: by default the kernel's result and its count of cache hits."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"XDG_CACHE_HOME": str(directory / "cache"), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).split()


def write_kernel_modules(directory, sources):
    """Write one module per source, and return a program that runs them all, to share numba's start-up."""
    for index, source in enumerate(sources):
        (directory / f"scaling_{index}.py").write_text(source)
    return "".join(PRINT_RESULT.replace("scaling", f"scaling_{index}") for index in range(len(sources)))


def test_cached_kernels_load_without_the_compiler():
    for _ in range(2):  # the first run may compile
        output = subprocess.check_output([sys.executable, "-c", KMEANS_PROGRAM], text=True)
    assert output.split() == ["1.0", "False", "False"]


def test_kernels_are_cached_when_their_directory_is_not_writable(project):
    (project / "__pycache__").write_text("A file at the directory's path stops even root.")
    assert [run_program(project) for _ in range(2)] == [["42", "0"], ["42", "1"]]


def test_kernels_run_when_no_directory_is_writable(project):
    (project / "__pycache__").touch()
    (project / "cache").touch()
    assert run_program(project) == ["42", "0"]


def test_corrupt_entries_are_misses_and_are_replaced(project):
    corruptions = [
        lambda entry: b"",
        lambda entry: entry[: len(entry) // 2],
        lambda entry: b"garbage" * 100,
        lambda entry: entry[:1000] + bytes([entry[1000] ^ 1]) + entry[1001:],
    ]
    program = write_kernel_modules(project, [SCALING_MODULE] * len(corruptions))
    run_program(project, program)
    for path, corrupt in zip(list((project / "__pycache__").iterdir()), corruptions, strict=True):
        assert path.suffix == ".nbi"
        path.write_bytes(corrupt(path.read_bytes()))
    assert run_program(project, program) == ["42", "0"] * len(corruptions)
    assert run_program(project, program) == ["42", "1"] * len(corruptions)


def test_failed_write_neither_raises_nor_loads_stale_code(project):
    run_program(project)
    (project / "factors.py").write_text("FACTOR = 3\n")
    limit_file_size = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
    assert run_program(project, limit_file_size + PRINT_RESULT) == ["63", "0"]
    assert len(list((project / "__pycache__").iterdir())) == 1  # no temporary file remains
    assert run_program(project) == ["63", "0"]


def test_source_replaced_after_import_does_not_mislabel_the_entry(project):
    replace_source = "import factors, pathlib\npathlib.Path('factors.py').write_text('FACTOR = 3')\n"
    assert run_program(project, replace_source + PRINT_RESULT) == ["42", "0"]
    assert run_program(project) == ["63", "0"]


def test_old_process_that_writes_last_does_not_mislabel_the_entry(project):
    run_new_process = (
        "import pathlib, scaling, subprocess, sys\npathlib.Path('factors.py').write_text('FACTOR = 3')\n"
        f"subprocess.run([sys.executable, '-c', {PRINT_RESULT!r}])\n"
    )
    assert run_program(project, run_new_process + PRINT_RESULT) == ["63", "0", "42", "0"]
    assert run_program(project) == ["63", "0"]


def test_global_changed_between_two_signatures_is_not_cached(project):
    program = "import scaling\nscaling.scale(1.0)\nscaling.FACTOR = 3\n" + PRINT_RESULT
    assert run_program(project, program) == ["63", "0"]
    assert run_program(project) == ["42", "0"]


LOWERING_MODULE = """
from numba import types
from numba.extending import lower_builtin, type_callable
def get(): pass
type_callable(get)(lambda context: lambda: types.int64)
lower_builtin(get)(lambda context, builder, signature, arguments: context.get_constant(types.int64, {}))
"""


DEPENDENCY_CASES = {
    "constant": ("FACTOR = {}", "FACTOR"),
    "table": ("import numpy\nTABLE = numpy.ones(2000, int)\nTABLE[1000] = {}", "TABLE[1000]"),
    "inlined": (IMPORT_JIT + "FACTOR = {}\n@inline\ndef get():\n    return FACTOR", "get()"),
    "lowering": (LOWERING_MODULE, "get()"),
}
"""By module name: its source, and the expression by which a kernel depends on it."""


def test_stamp_covers_dependencies_in_any_package(project):
    sources = [
        IMPORT_JIT + f"import {name}\n@kernel\ndef scale(x):\n    return {name}.{expression} * x\n"
        for name, (_, expression) in DEPENDENCY_CASES.items()
    ]
    program = write_kernel_modules(project, sources)
    for factor, expected in (2, ["42", "0"]), (3, ["63", "0"]), (3, ["63", "1"]):
        for name, (source, _) in DEPENDENCY_CASES.items():
            (project / f"{name}.py").write_text(source.format(factor))
        assert run_program(project, program) == expected * len(sources)


def test_renamed_or_reordered_argument_class_is_a_miss(project):
    (project / "scaling.py").write_text(IMPORT_JIT + "@kernel\ndef get_a(pair):\n    return pair.a\n")
    for name, fields in ("Old", "a b"), ("Old", "b a"), ("New", "a b"):
        (project / "pairs.py").write_text(
            f"from collections import namedtuple\n{name} = namedtuple('{name}', '{fields}')\n"
        )
        program = f"import pairs, scaling\nprint(scaling.get_a(pairs.{name}(a=1, b=2)))"
        assert run_program(project, program) == ["1"]


def test_jit_module_works_under_another_name(project):
    shutil.copy(jit.__file__, project / "moved.py")
    (project / "scaling.py").write_text(SCALING_MODULE.replace(jit.__name__, "moved"))
    assert [run_program(project) for _ in range(2)] == [["42", "0"], ["42", "1"]]
    (project / "factors.py").write_text("FACTOR = 3\n")
    assert run_program(project) == ["63", "0"]


RENAME_IN_NUMBA = """
import re
from importlib.machinery import SourceFileLoader
get_code = SourceFileLoader.get_code
def get_renamed_code(loader, name):
    if name != {module!r}:
        return get_code(loader, name)
    return compile(re.sub(r"\\b{name}\\b", "renamed", loader.get_source(name)), loader.path, "exec")
SourceFileLoader.get_code = get_renamed_code
"""


@pytest.mark.parametrize(
    ("module", "name"), [("numba.core.dispatcher", "_cache"), ("numba.core.caching", "filename_base")]
)
def test_renamed_numba_field_falls_back_to_the_public_cache(project, module, name):
    program = RENAME_IN_NUMBA.format(module=module, name=name) + PRINT_RESULT
    assert [run_program(project, program) for _ in range(2)] == [["42", "0"], ["42", "1"]]
    assert {path.suffix for path in (project / "__pycache__").iterdir()} == {".nbi", ".nbc"}


PRINT_STAMPS = f"""
import importlib, sys
from numba.extending import is_jitted
from {jit.__name__} import compute_stamp
modules = {{name: importlib.import_module(name) for name in NAMES}}
for name in sorted(modules):
    for value in vars(modules[name]).values():
        if is_jitted(value):
            print(f"{{name}}.{{value.__name__}}:{{compute_stamp(value.py_func)}}")
"""


def test_every_kernel_has_the_same_stamp_in_every_process(tmp_path):
    """A stamp that depends on an address, the hash seed or the import order would make every run compile."""
    root = Path(jit.__file__).parents[1]
    paths = [path for path in root.rglob("*.py") if f"from {jit.__name__} import" in path.read_text()]
    names = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths]
    first = run_program(tmp_path, f"NAMES = {names}" + PRINT_STAMPS, PYTHONHASHSEED="1")
    second = run_program(tmp_path, f"NAMES = {names[::-1]}" + PRINT_STAMPS, PYTHONHASHSEED="2")
    assert len(first) > 100 and first == second
