"""The emulator notices a missing barrier: leaving out any one of the kernels' makes a test fail."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BARRIER = re.compile(r"^ +(__syncthreads|__syncwarp|sync_cluster|meet_cluster|await_\w+)\(.*\);")

SITES = [
    f"{path.name}:{number}"
    for path in sorted((HERE / "../../src/cuda/kernels").iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if BARRIER.search(line)
]


def run_without(site):
    test = f"{HERE}/test_tiers.py::test_a_little_of_everything_that_waits"
    return subprocess.run(
        [sys.executable, "-m", "pytest", "--capture=no", "--tb=line", "-pno:cacheprovider", test],
        env=os.environ | {"LANEWISE_EMULATOR_OMIT": site, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_with_every_barrier_it_passes():
    assert SITES
    assert run_without("nowhere:0").returncode == 0


@pytest.mark.parametrize("site", SITES)
def test_without_one_it_fails(site):
    result = run_without(site)
    assert result.returncode != 0
    assert re.search("are wrong|CUDA emulator:", result.stdout), result.stdout
