"""oneDNN's primitives, built beforehand, behind one call that costs less than one of Lanewise's."""

import ctypes
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import native
from ..case import TYPES, Array
from ..problem import Problem
from . import Way, on_dense_x

Step = tuple[Any, ...]  # a function of the shim, and its arguments

DTYPES = [TYPES[name] for name in ("f32", "f16", "bf16")]

if not (native.ONEDNN / "include" / "dnnl.h").exists():
    raise ImportError(
        "`make bench` installs it with micromamba or conda; or set ONEDNN to a prefix"
    )
_flags = "-fopenmp", f"-I{native.ONEDNN}/include", f"-L{native.ONEDNN}/lib"
_shim = native.load(Path(__file__).with_suffix(".c"), *_flags, "-ldnnl")
_shim.create.restype = ctypes.c_void_p
_shim.version.restype = ctypes.POINTER(ctypes.c_int)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 12),
        ("strides", ctypes.c_int64 * 12),
    )


def _argument(value: Any) -> Any:
    if value is None:
        return ctypes.byref(_Tensor())
    if isinstance(value, np.ndarray):
        strides = tuple(stride // value.itemsize for stride in value.strides)
        dtype = DTYPES.index(value.dtype)
        return ctypes.byref(_Tensor(value.ctypes.data, dtype, value.ndim, value.shape, strides))
    return ctypes.c_float(value) if isinstance(value, float) else value


def _chain(steps: list[Step], threads: int) -> Iterator[Way]:
    """The way that runs these steps, if oneDNN has them all."""
    chain = ctypes.c_void_p(_shim.create(threads))
    call = partial(_shim.run, chain)
    weakref.finalize(call, lambda arrays_in_use: _shim.destroy(chain), steps)
    names = []
    for function, *arguments in steps:
        function.restype = ctypes.c_char_p
        names.append(function(chain, *map(_argument, arguments)))
    if names and all(names):
        yield Way(b" + ".join(names).decode(), call)


def version() -> str:
    return ".".join(map(str, _shim.version()[:3]))


def _softmax(problem: Problem) -> list[Step]:
    x, (out,), mask = problem.x, problem.outputs, problem.additive_mask()
    scale, softcap = problem.options.get("scale"), problem.options.get("softcap")
    steps: list[Step] = []
    if softcap:
        steps.append((_shim.map, x, out, False, (scale or 1.0) / softcap))
        steps.append((_shim.map, out, out, True, 0.0))
        x, scale = out, softcap
    if mask is not None:
        steps.append((_shim.add, x, np.array([scale], np.float32) if scale else None, mask, out))
    elif scale:
        steps.append((_shim.map, x, out, False, scale))
    log = problem.op == "log_softmax"
    return [*steps, (_shim.softmax, out if steps else x, out, problem.axes[0], log)]


def _norm(problem: Problem) -> list[Step]:
    x, out, options = problem.x, problem.outputs[0], problem.options
    groups, eps, rms = options.get("groups", 0), options["eps"], problem.op == "rms_norm"
    steps: list[Step] = []
    if "residual" in problem.inputs:
        steps.append((_shim.add, problem.inputs["residual"], None, x, problem.outputs[1]))
        x = problem.outputs[1]
    seen = problem.inputs.get("stats")
    stats = (None, None) if seen is None else (seen.mean(-1), seen.var(-1))
    affine = problem.affine(TYPES["f32"])
    weight, bias = affine["weight"], affine.get("bias")

    def step(x: Array, weight: Array, bias: Array | None, out: Array) -> Step:
        x, out = (a if groups else a.reshape(-1, a.shape[-1]) for a in (x, out))
        vectors = weight.ravel(), None if bias is None else bias.ravel()
        return _shim.norm, x, *vectors, *stats, out, eps, groups, rms

    if groups or weight.size == x.shape[-1]:
        return [*steps, step(x, weight, bias, out)]
    if bias is not None and weight.size == len(x) * x.shape[-1] and len(x) <= 4:
        return list(map(step, x, weight, bias, out))  # a primitive for each sample's weight
    return []


def ways(problem: Problem, threads: int) -> Iterator[Way]:
    problem = problem.simplified()
    if problem.x.dtype not in DTYPES or "sink" in problem.inputs:
        return
    if problem.op in ("softmax", "log_softmax"):
        yield from on_dense_x(problem, lambda dense: _chain(_softmax(dense), threads))
    elif problem.op in ("layer_norm", "rms_norm") and problem.trailing:
        yield from on_dense_x(problem, lambda dense: _chain(_norm(dense), threads))
    elif problem.op == "group_norm":
        yield from _chain(_norm(problem), threads)
