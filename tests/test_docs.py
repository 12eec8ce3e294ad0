"""The manual's examples run, its links resolve, and its option reference matches the option table."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stream_cluster.settings import OPTION_SPECS, get_flag_name

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.stem)
def test_examples_exit_successfully(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in find_examples(page):
        program = [sys.executable, "-c"] if language == "python" else ["bash", "-eo", "pipefail", "-c"]
        result = subprocess.run(
            [*program, code], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_options_reference_lists_every_option():
    listed_flags = re.findall(r"^\| `(-[\w-]+)", (ROOT / "docs/options.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed_flags) == sorted(map(get_flag_name, OPTION_SPECS))


def test_shell_completes_commands_and_options():
    def get_completions(*words):
        variables = {"_STREAM_CLUSTER_COMPLETE": "bash_complete", "COMP_CWORD": str(len(words))}
        variables["COMP_WORDS"] = " ".join(["stream-cluster", *words])
        command = [sys.executable, "-m", "stream_cluster"]
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True
        ).stdout.split()

    assert get_completions("rep") == ["plain,report", "plain,replay"]
    assert get_completions("run", "--half") == ["plain,--half-life"]
    assert get_completions("run", "--metric", "m") == ["plain,manhattan"]
    assert get_completions("run", "app") == ["file,app"]
