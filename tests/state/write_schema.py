"""Regenerate `schema.json` from the stored classes: `python -m tests.state.write_schema`."""

import json
import re
from importlib import import_module
from pathlib import Path

import stream_cluster
from stream_cluster.core import schema


def build_schema():
    """Import each module that registers a class, and return the module and fields of each tag."""
    package_directory = Path(stream_cluster.__file__).parent
    entries = {}
    for path in package_directory.rglob("*.py"):
        module = ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        for tag in re.findall(r'^@?stored\("([\w.]+)"', path.read_text(), re.MULTILINE):
            assert tag not in entries, f"the tag {tag!r} is used twice"
            import_module(module)
            entries[tag] = {
                "module": module,
                "fields": sorted(schema.get_field_names(schema.CLASS_BY_TAG[tag])),
            }
    return dict(sorted(entries.items()))


if __name__ == "__main__":
    schema.SCHEMA_PATH.write_text(json.dumps(build_schema(), indent=2) + "\n")
