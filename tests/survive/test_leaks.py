"""A million calls leak nothing: each function, with each argument in turn made strange."""

import contextlib
import ctypes
import gc
import inspect
import sys
import warnings

import numpy as np
import pytest

import lanewise as lw
from lanewise import _core

CALLS = 1_000_000

REFUSALS = (TypeError, ValueError, IndexError, OverflowError, NotImplementedError, MemoryError)


class Unreadable:
    def refuse(self, *args, **kwargs):
        raise ValueError("cannot be read")

    __array__ = __index__ = __float__ = __bool__ = __iter__ = refuse


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, ROW, STATS = ones(4, 6), ones(1, 6), lw.Welford().update(ones(4, 6))

# For a parameter without a default, or whose default leaves something out.
USUAL = {
    **dict.fromkeys(["x", "y", "chunk", "residual", "out_gradient", "sum_gradient"], X),
    **dict.fromkeys(["weight", "bias", "mask", "cos", "sin"], ROW),
    **dict.fromkeys(["mask_gradient", "sink_gradient", "weight_gradient", "bias_gradient"], True),
    **dict.fromkeys(["mean_gradient", "variance_gradient", "sink"], ones(4, 1)),
    "positions": np.zeros(4, np.int16),
    "axis": (-1,),
    "groups": 2,
    "dim": 6,
    "matrix": ones(6, 6),
    "other": STATS,
    "device": "cpu",
    "shape": (2, 2),
    "strides": (4, 4),
}

STRANGE = [
    None,
    "interleaved",
    -(2**70),
    float("nan"),
    [2, 4],
    [1000, X],
    Unreadable(),
    X,
    ones(4, 6, dtype=">f8"),
    ones(4, 6, dtype=complex),
    ones(6, 6, dtype=int),
    np.ma.array(X),
    np.broadcast_to(np.float16(1), (4, 6)),
    np.dtype("f2"),
    lw.to_device(X, "cpu"),
    lw.Rotation(6, blocks=(2, 4)),
    STATS,
]


def functions():
    on_device = lw.to_device(X, "cpu")
    yield from (lw.Rotation, lw.Rotation.from_matrix, lw.Welford, on_device.as_strided)
    yield from (STATS.variance, STATS.rstd)
    yield lambda chunk, other: lw.Welford().update(chunk).merge(other)
    for name, function in (vars(_core) | vars(lw)).items():
        is_public = name in lw.__all__ and name != "set_num_threads"
        if inspect.isroutine(function) and (is_public or name.endswith("_backward")):
            yield function


def calls():
    for function in functions():
        parameters = inspect.signature(function).parameters
        usual = {name: USUAL[name] for name in parameters if name in USUAL}
        if function is _core.logsumexp_backward:
            usual["out_gradient"] = USUAL["mean_gradient"]
        function(**usual)
        yield function, usual
        yield function, usual | {"colour": X}
        for name in parameters:
            yield from ((function, usual | {name: value}) for value in STRANGE)


class Heap(ctypes.Structure):
    """glibc's mallinfo2, which also sees the C library's allocations."""

    _fields_ = (("sizes", ctypes.c_size_t * 10),)


def bytes_allocated():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Heap
    _, _, _, _, mapped, _, _, in_use, _, _ = mallinfo2().sizes
    return mapped + in_use


def repeat(work, rounds):
    """Returns how many calls succeeded."""
    succeeded = 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rounds):
            for function, arguments in work:
                with contextlib.suppress(*REFUSALS):
                    function(**arguments)
                    succeeded += 1
    gc.collect()
    sys._clear_type_cache()  # which keeps the names of attributes, as many as chance has it
    return succeeded


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc what is allocated")
def test_a_million_calls_leak_nothing():
    work = list(calls())
    rounds = CALLS // len(work) + 1
    watched = [*USUAL.values(), *STRANGE, *map(np.dtype, ["f4", "f8", "i8"])]
    watched = [thing for thing in watched if not isinstance(thing, int | str | None)]
    watched += [lw.Welford, lw.Rotation, lw.DeviceArray]

    repeat(work, 10)
    bytes_allocated()
    references = [sys.getrefcount(thing) for thing in watched]
    heap, objects = bytes_allocated(), sys.getallocatedblocks()
    succeeded = repeat(work, rounds)
    heap, objects = bytes_allocated() - heap, sys.getallocatedblocks() - objects

    print(f"{rounds} rounds of {len(work)}: {succeeded} succeeded, {heap=}, {objects=}")
    assert CALLS / 10 < succeeded < CALLS * 9 / 10
    assert [sys.getrefcount(thing) for thing in watched] == references
    # A leak in even one of the calls would be an object, or 32 bytes, in each round.
    assert objects < rounds / 2
    assert heap < 32 * rounds / 2
