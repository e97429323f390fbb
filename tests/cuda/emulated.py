"""The emulator's controls, which tests/cuda/emulator/runtime.cpp exports from the library."""

import ctypes
from collections import namedtuple

from conformance.c_api import library

# "cuda" is an H100 with two multiprocessors.
RTX_3090, H100, T4, B200 = "cuda:1", "cuda:2", "cuda:3", "cuda:4"

Launch = namedtuple(
    "Launch",
    "device stream blocks threads cluster is_dependent kernel phase team tile_rows visits x_route",
)
STAGED, MATRIX, OTHER = range(3)  # the kinds of kernel


class Emulator:
    def __init__(self):
        library.lw_emulator_end_capture.restype = ctypes.c_bool
        self.launches()

    @staticmethod
    def find():
        return Emulator() if hasattr(library, "lw_emulator_launches") else None

    def __getattr__(self, name):
        function = getattr(library, f"lw_emulator_{name}")
        return lambda *numbers: function(*map(ctypes.c_int64, numbers))

    def launches(self):
        """Since the last time."""
        room = (ctypes.c_int64 * len(Launch._fields) * 1000)()
        count = library.lw_emulator_launches(room, ctypes.c_int64(len(room)))
        return [Launch(*fields) for fields in room[:count]]


def assert_launched(emulator, condition):
    """That a launch since the last time meets `condition`. A real GPU does not show them."""
    __tracebackhide__ = True
    if emulator:
        launches = emulator.launches()
        assert any(map(condition, launches)), launches


def assert_kernels(emulator, kind):
    """That every launch of an operator's kernel since the last time was of that kind."""
    __tracebackhide__ = True
    if emulator:
        launches = emulator.launches()
        assert {launch.kernel for launch in launches} - {OTHER} == {kind}, launches
