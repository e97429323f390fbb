"""The code behind the GPU's table in `make run`, on device arrays in host memory."""

import numpy as np
import pytest

import lanewise as lw
from bench.case import Rotation, dense
from bench.check import Check
from bench.device import run_on_device
from bench.problem import fill, footprint
from bench.sets.build import norm, rope, softmax

CASES = [
    softmax(dense((1, 37, 3, 3), "f32"), axis=1),
    rope(dense((1, 2, 9, 128), "bf16"), rotation=Rotation((44, 44, 40), as_matrix=True)),
    norm("layer_norm", dense((3, 1000), "f16")),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_only_a_written_output_passes(case, monkeypatch):
    problem = fill(case, np.empty(footprint(case), np.uint8))
    check = Check(problem)
    seconds, error = run_on_device(problem, check, "cpu")
    assert seconds > 0
    assert error <= 1

    monkeypatch.setattr(lw, case.op, lambda x, **options: None)
    assert run_on_device(problem, check, "cpu")[1] > 1
