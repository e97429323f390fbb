"""The limit: reads and writes as many bytes as the operator must, and computes nothing."""

import ctypes
import os
import platform
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from .. import native
from ..problem import Problem
from . import Way

LINE = 64
METHODS = ("memcpy", "vector", "vector, 4 streams", "streaming", "streaming, 4 streams")
SMALL = 1 << 20  # bytes, up to which one thread may beat several

if os.environ.get("LANEWISE_ISA") == "avx2":
    _target = "-mavx2"
else:
    _target = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
_copy = native.load(Path(__file__).with_suffix(".c"), "-fopenmp", _target).copy


class _Span(ctypes.Structure):
    _fields_ = (("source", ctypes.c_void_p), ("target", ctypes.c_void_p), ("lines", ctypes.c_int64))


class _Job(ctypes.Structure):
    _fields_ = (
        ("method", ctypes.c_int),
        ("threads", ctypes.c_int),
        ("count", ctypes.c_int),
        ("spans", ctypes.POINTER(_Span)),
    )


def version() -> str:
    return ""


def _reads(problem: Problem) -> Iterator[tuple[int, int]]:
    """The address and number of bytes of each input that matter, x and the residual first."""
    inputs = problem.inputs
    for name in sorted(inputs, key=lambda name: name not in ("x", "residual")):
        array, share = inputs[name], 1.0
        if name == "x" and problem.options.get("causal"):
            queries, keys = array.shape[-2:]
            share = 1 - (queries - 1) / (2 * keys)
        elif name in ("cos", "sin") and "positions" in inputs:
            share = len(np.unique(inputs["positions"])) / len(array)
        yield array.ctypes.data, round(array.nbytes * share)


def _spans(problem: Problem) -> Iterator[_Span]:
    """Copies each input to an output as far as both reach, and only reads or writes the rest."""
    writes = [(out.ctypes.data, out.nbytes) for out in problem.outputs]
    for read, write in zip_longest(_reads(problem), writes, fillvalue=(0, 0)):
        (source, to_read), (target, to_write) = (
            (a - a % LINE, n // LINE) for a, n in (read, write)
        )
        both = min(to_read, to_write)
        yield _Span(source, target, both)
        yield _Span(source + both * LINE, None, to_read - both)
        yield _Span(None, target + both * LINE, to_write - both)


def ways(problem: Problem, threads: int) -> Iterator[Way]:
    spans = [span for span in _spans(problem) if span.lines]
    small = sum(span.lines for span in spans) * LINE <= SMALL
    for count in sorted({1, threads} if small else {threads}):
        for method, name in enumerate(METHODS):
            if not (small and name.startswith("streaming")):
                job = _Job(method, count, len(spans), (_Span * len(spans))(*spans))
                yield Way(f"{name} on {count}", partial(_copy, ctypes.byref(job)))
