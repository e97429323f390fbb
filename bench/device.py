"""Checks and times one case on device arrays, which needs no framework."""

import time
from functools import partial

import numpy as np

import lanewise as lw

from .check import Check
from .contenders.lanewise import call_of
from .problem import Problem

CALL_COUNT = 20


def run_on_device(problem: Problem, check: Check, device: str) -> tuple[float, float]:
    """The seconds for each of several queued calls, and the worst error over its bound."""
    (host_out,) = problem.outputs
    host_out[...] = np.nan
    out = lw.to_device(host_out, device)
    op, arguments = call_of(problem, partial(lw.to_device, device=device))
    call = partial(getattr(lw, op), arguments.pop("x"), **arguments, out=out)

    call()
    host_out[...] = out.numpy()
    error = np.inf if np.isnan(host_out).any() else check.share_of_contract()

    first_element = out.as_strided((1,), (out.dtype.itemsize,))
    call()  # wakes a GPU that has idled during the check
    first_element.numpy()
    start = time.perf_counter()
    for _ in range(CALL_COUNT):
        call()
    first_element.numpy()  # waits for the device
    return (time.perf_counter() - start) / CALL_COUNT, error
