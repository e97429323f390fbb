"""Ways to lay an array out in memory, always between two pages that fault when touched."""

import ctypes
import functools
import math
import mmap
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

# Around an input lies NaN, in any float type, which spoils a result that reads it. Around an output
# lies a number that no operator would write there, which a stray NaN cannot pass for.
INPUT_FILL, OUTPUT_FILL = 0xFF, 0xA5

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded_pages(size):
    """At least `size` bytes, with a guard page on either side."""
    page = mmap.PAGESIZE
    size = max(-(-size // page), 1) * page
    mapping = mmap.mmap(-1, size + 2 * page, flags=mmap.MAP_PRIVATE)
    pages = np.frombuffer(mapping, np.uint8, size, page)
    start = pages.ctypes.data
    assert _mprotect(start - page, page, 0) == _mprotect(start + size, page, 0) == 0
    return pages


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...] | None = None  # the axes, outermost first; by default row-major
    step: int = 1  # between neighbours along the innermost axis
    padding: int = 0  # elements after each run of the innermost axis
    flipped: tuple[int, ...] = ()  # axes with negative strides
    at_end: bool = True  # against the guard page after it, or the one before
    shift: int = 0  # elements away from that page

    def empty(self, shape, dtype, fill=OUTPUT_FILL):
        strides, stride = [0] * len(shape), self.step
        for depth, axis in enumerate(reversed(self.order or range(len(shape)))):
            strides[axis] = stride * dtype.itemsize
            stride = stride * max(shape[axis], 1) + (self.padding if depth == 0 else 0)
        span = dtype.itemsize + sum(max(n - 1, 0) * s for n, s in zip(shape, strides, strict=True))
        margin = self.shift * dtype.itemsize
        pages = guarded_pages(span + margin)
        pages.fill(fill)
        offset = len(pages) - span - margin if self.at_end else margin
        view = np.ndarray(shape, dtype, pages, offset, strides)
        return np.flip(view, self.flipped) if self.flipped else view

    def place(self, values, fill=INPUT_FILL):
        view = self.empty(values.shape, values.dtype, fill)
        view[...] = values
        return view


DENSE = Layout()


def taken(output):
    """A copy of an output, once it is clear that nothing around it was written."""
    values = output.copy()
    output[...] = np.full(output.itemsize, OUTPUT_FILL, np.uint8).view(output.dtype)[0]
    assert output.base.min() == output.base.max() == OUTPUT_FILL, "wrote outside the output"
    return values


@functools.cache
def middle_factor(n):
    return max((f for f in range(1, math.isqrt(n) + 1) if n % f == 0), default=1)


@dataclass(frozen=True)
class Regime:
    """A way to present [rows, length], chosen to reach one route through a back end."""

    name: str
    layout: Layout = DENSE
    split: bool = False  # each row is two axes
    in_place: bool = False

    @property
    def axis(self):
        return (1, 2) if self.split else -1

    def shaped(self, array):
        if not self.split:
            return array
        rows, length = array.shape
        return array.reshape(rows, middle_factor(length), length // middle_factor(length))

    def but(self, **changes):
        return replace(self, layout=replace(self.layout, **changes))


ALONG = Regime("along")
ACROSS = Regime("across", Layout(order=(1, 0)))
RUNS = Regime("runs", Layout(order=(1, 0, 2)), split=True)
STAGED = Regime("staged", Layout(step=2, flipped=(1,)))
REGIMES = (ALONG, ACROSS, RUNS, STAGED)

# Between them, these two touch both guard pages, leave gaps, and overwrite the input.
IN_PLACE = tuple(
    replace(regime.but(padding=3, at_end=False), name=f"{regime.name} in place", in_place=True)
    for regime in REGIMES
)
EVERY_REGIME = REGIMES + IN_PLACE


# ---- Strategies ----------------------------------------------------------------------------------

SIZES = st.sampled_from([1, 1, 2, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 65, 130, 300, 1025])


@st.composite
def shapes(draw, min_rank=1, max_rank=5, max_size=6000):
    shape = []
    for _ in range(draw(st.integers(min_rank, max_rank))):
        shape.append(min(draw(SIZES), max_size // math.prod(shape)))
    return tuple(draw(st.permutations(shape)))


def subsets(rank, min_size=0):
    return st.lists(st.integers(0, rank - 1), min_size=min_size, unique=True).map(tuple)


def broadcast_shapes(shape):
    """`shape` with any of its sizes as 1."""
    return subsets(len(shape)).map(lambda ones: with_ones(shape, ones))


def with_ones(shape, axes):
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


@functools.cache
def layouts(rank):
    return st.builds(
        Layout,
        order=st.none() | st.permutations(range(rank)).map(tuple),
        step=st.sampled_from([1, 1, 1, 2, 3]),
        padding=st.sampled_from([0, 0, 1, 16]),
        flipped=st.just(()) | subsets(rank),
        at_end=st.booleans(),
        shift=st.sampled_from([0, 0, 1]),
    )
