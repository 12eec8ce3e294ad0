"""Labeled logs from the format strings of the logging calls in source trees.

    python -m benchmarks.log_calls OUTPUT_DIRECTORY SOURCE_DIRECTORY...

Each Python or Go tree gives NAME.log and NAME.labels, which `python -m benchmarks logs` reads from a
directory named `logs`. The values are invented, from each argument's name.
"""

import ast
import random
import re
import sys
from pathlib import Path

from benchmarks.log_systems import CHOICES

LINE_COUNT = 3000
MAX_MESSAGE_COUNT = 150
LOGGING_METHODS = {"debug", "info", "warning", "error", "exception", "critical"}
ERRORS = ("connection refused", "context deadline exceeded", "no such file or directory", "permission denied")

_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+#\d.]*[a-z]")
_GO_CALL = re.compile(r'\.(?:Debug|Info|Warn|Warning|Log|Print)f\("([^"\\]+)"(.*)\)')


def find_python_calls(path):
    """Yield the format string and the argument texts of each logging call."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in LOGGING_METHODS and node.args:
            match node.args[0]:
                case ast.Constant(value=str(text)):
                    yield text, list(map(ast.unparse, node.args[1:]))
                case ast.JoinedStr(values=parts):
                    text = "".join(part.value if isinstance(part, ast.Constant) else "%s" for part in parts)
                    yield text, [ast.unparse(part) for part in parts if not isinstance(part, ast.Constant)]


def find_calls(directory):
    calls = [
        call
        for path in sorted(directory.rglob("*.py"))
        if b"log" in path.read_bytes()
        for call in find_python_calls(path)
    ]
    for path in sorted(directory.rglob("*.go")):
        if not path.name.endswith("_test.go"):
            calls += [(text, rest.split(",")[1:]) for text, rest in _GO_CALL.findall(path.read_text())]
    # Calls with the same constant words are one template.
    by_words = {
        tuple(re.findall(r"\w+", _PLACEHOLDER.sub(" ", text))): (text, names) for text, names in calls
    }
    return [call for words, call in by_words.items() if len(words) > 1 and "\n" not in call[0]]


def create_value_generator(rng, placeholder, argument):
    name = argument.lower()
    if placeholder[-1] in "dif" or re.search(r"len\(|count|size|time|num|port|id\b", name):
        return lambda: str(rng.randrange(5000))
    if re.search(r"path|file|dir|url", name):
        return lambda: f"/srv/{rng.choice(CHOICES['table'].split('|'))}/{rng.randrange(99)}"
    if re.search(r"addr|host|peer", name):
        return lambda: f"10.0.0.{rng.randrange(256)}:{rng.randrange(65536)}"
    if re.search(r"err|exc|\be\b|reason", name):
        values = ERRORS
    else:
        values = CHOICES[rng.choice(["user", "host", "table", "service", "stage"])].split("|")
    values = rng.sample(values, rng.randint(1, len(values)))
    quote = "'" * (placeholder[-1] == "r") + '"' * (placeholder[-1] == "q")
    return lambda: f"{quote}{rng.choice(values)}{quote}"


def generate_log(directory):
    """Return lines with Zipf-distributed messages, and the index of each line's message."""
    rng = random.Random(0)
    calls = find_calls(directory)
    calls = rng.sample(calls, min(len(calls), MAX_MESSAGE_COUNT))
    generators = [
        [
            create_value_generator(rng, placeholder, "".join(arguments[index : index + 1]))
            for index, placeholder in enumerate(_PLACEHOLDER.findall(text))
        ]
        for text, arguments in calls
    ]
    labels = rng.choices(range(len(calls)), [1 / (rank + 1) for rank in range(len(calls))], k=LINE_COUNT)
    lines = []
    for label in labels:
        values = [generate_value() for generate_value in generators[label]]
        parts = zip(_PLACEHOLDER.split(calls[label][0]), [*values, ""], strict=True)
        lines.append(f"2024-03-19 10:00:00,123 INFO [main] {''.join(map(''.join, parts))}\n")
    return lines, labels


if __name__ == "__main__":
    output_directory, *source_directories = map(Path, sys.argv[1:])
    for source_directory in source_directories:
        log_lines, log_labels = generate_log(source_directory)
        name = source_directory.name.partition("@")[0]
        (output_directory / f"{name}.log").write_text("".join(log_lines))
        (output_directory / f"{name}.labels").write_text("".join(f"{label}\n" for label in log_labels))
