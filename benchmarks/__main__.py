"""Run benchmark suites, with single-threaded numerical libraries. A suite is a module with `run_suite`."""

import argparse
import compileall
import os
from importlib import import_module
from pathlib import Path

SUITE_BY_MODULE = {"steady_state": "levelling"}
"""The suites whose command-line name differs from their module's."""
MODULE_BY_SUITE = {
    SUITE_BY_MODULE.get(path.stem, path.stem): path.stem
    for path in Path(__file__).parent.glob("*.py")
    if "\ndef run_suite(" in path.read_text()
}
SUITES = sorted(MODULE_BY_SUITE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"from: {', '.join(SUITES)}")
    parser.add_argument(
        "--data", type=Path, help="the directory of public data sets, for suites that use them"
    )
    arguments = parser.parse_args()
    if unknown_suites := sorted(set(arguments.suites) - set(SUITES)):
        parser.error(f"SUITE must be one of {SUITES}, got {unknown_suites}")
    for variable_name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable_name] = "1"
    for package_directory in ("stream_cluster", "connectors"):  # pip has byte-compiled the baselines too
        compileall.compile_dir(Path(__file__).parent.parent / package_directory, quiet=1)
    for suite in arguments.suites or SUITES:
        print(f"\n## {suite}\n", flush=True)
        import_module(f"benchmarks.{MODULE_BY_SUITE[suite]}").run_suite(arguments.data)


if __name__ == "__main__":
    main()
