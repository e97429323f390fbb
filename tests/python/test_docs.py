"""Every code sample in the docs has a test. Those that need no other suite are run here."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from manual import PAGES, ROOT, blocks, run_python, samples

import lanewise as lw

PYTHON_PAGES = {"README.md": "cpu", "docs/python.md": "cpu", "docs/ascend.md": "ascend"}

MAKE_COMMANDS = {
    shlex.join(shlex.split(line, comments=True))
    for page in PAGES
    for language, text in blocks(page)
    if language == "make"
    for line in text.splitlines()
}

# Runs a benchmark until it has parsed its arguments, without the packages of its own environment.
PARSE = """
import argparse, runpy, sys
from unittest.mock import MagicMock

absent = "lanewise.mindspore lanewise.torch mindspore torch transformers tqdm rich"
for name in *absent.split(), "rich.console", "rich.progress", "rich.table":
    sys.modules[name] = MagicMock()
parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda parser: (parse(parser), print("parsed"), sys.exit())
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


@pytest.mark.parametrize("page", PAGES)
def test_every_sample_has_a_test(page):
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    for language, text in blocks(page):
        calls = [f'samples("{page}", "{language}")']
        calls += [f'run_python("{page}")'] if language == "python" else []
        here = language == "make" or (language == "python" and page in PYTHON_PAGES)
        is_code = language != "text"
        assert not is_code or here or any(call in tests for call in calls), f"no test runs\n{text}"


@pytest.mark.parametrize(("page", "device"), PYTHON_PAGES.items())
def test_samples(page, device):
    if reason := lw.info()["unavailable"].get(device):
        pytest.skip(reason)
    run_python(page)


@pytest.mark.parametrize("command", sorted(MAKE_COMMANDS))
def test_make(command, tmp_path):
    """It passes only if CI runs the very same command."""
    _, *words = shlex.split(command.replace("=DIR", f"={tmp_path}"))
    recipes = run("make", "--dry-run", *words).replace("\\\n", "")
    checks = re.findall(r"^check (.*)", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    if set(words) <= set(" ".join(checks).split()):
        return
    checked = "make's dry run"
    for arguments in re.findall(r"python -m (bench(?:\.mindspore|\.models)? .*)", recipes):
        assert run(sys.executable, "-c", PARSE, *shlex.split(arguments)) == "parsed\n"
        checked = "make's dry run and the arguments"
    pytest.skip(f"`{command}` is too long for CI, or needs your own tools; checked {checked}")


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("excluded", [np.inf, np.nan, 5.0])
def test_porting_recipe_for_weighted_logsumexp_ignores_zero_weights(excluded):
    row = r"logsumexp\(x, axis, b=b\)`.*? \| `(.*?)`"
    (recipe,) = re.findall(row, (ROOT / "docs/porting.md").read_text())
    names = {"x": np.array([1, excluded, 2]), "b": np.array([1, 0, 3]), "axis": 0}
    assert eval(recipe, {"lw": lw, "np": np}, names) == pytest.approx(np.log(np.e + 3 * np.e**2))


def test_the_sweep_of_exp():
    (command,) = samples("docs/accuracy.md", "sh")
    if "avx2" not in lw.info()["isas"] or not (ROOT / "build/env/test/lanewise").exists():
        pytest.skip("needs AVX2, and the environment of `make test`")
    assert "of the bound at" in run("sh", "-ec", command)
