"""DTensor operands. sharded_checks.py has the checks that each rank runs."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("mesh_shape", ["2", "3", "2 2"])
def test_sharded_operators(mesh_shape):
    script = Path(__file__).with_name("sharded_checks.py")
    subprocess.run([sys.executable, script, *mesh_shape.split()], check=True, timeout=900)


def test_torchrun_example():
    script = Path(__file__).parents[2] / "examples/distributed/vocabulary_parallel.py"
    options = "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"
    output = subprocess.check_output(
        [sys.executable, "-m", "torch.distributed.run", *options, script],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        text=True,
        timeout=900,
    )
    losses = [float(line.split()[-1]) for line in output.splitlines() if line.startswith("step")]
    assert losses[0] == pytest.approx(math.log(5003), abs=1e-3)
    assert losses[-1] < losses[0] / 2
