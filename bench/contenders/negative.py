"""NumPy's cheapest call, as the yardstick for the cost of a call from Python."""

from collections.abc import Iterator

import numpy as np

from ..problem import Problem
from . import Way, written_out


def version() -> str:
    return ""


def ways(problem: Problem, threads: int) -> Iterator[Way]:
    yield Way("np.negative", written_out(np.negative, problem.x, out=problem.outputs[0]))
