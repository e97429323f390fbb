"""SciPy where it has the operator, and plain NumPy where not. 16-bit data is computed in f32."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy
import scipy.special

from .. import definition
from ..problem import Problem
from . import Way, storing


def version() -> str:
    return f"{scipy.__version__} (NumPy {np.__version__})"


def ways(problem: Problem, threads: int) -> Iterator[Way]:
    problem = problem.simplified()
    precision = np.float64 if problem.x.dtype == np.float64 else np.float32
    name, formula = "NumPy", definition.formula(problem, precision)
    if hasattr(scipy.special, problem.op) and "sink" not in problem.inputs:
        function, logits = getattr(scipy.special, problem.op), definition.logits(problem, precision)
        name, formula = "SciPy", lambda: (function(logits(), axis=problem.axes[0]),)
    dtype = problem.outputs[0].dtype

    def call() -> Any:
        return tuple([result.astype(dtype, copy=False) for result in formula()])

    yield Way(name, call, storing(problem.outputs))
