"""Cases drawn from a seed, so that nothing can be tuned to a list.

Every seed has one case of each kind. Its size, lengths, type and operator are random.
"""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from ..case import Case, Layout, Rotation, dense
from .build import channels_last, heads_first, norm, rope, softmax

SMALLEST, LARGEST = 2**13, 2**25  # elements: from L1 or L2 to far beyond the last cache


class Draw(Random):
    def spread(self, low: int, high: int) -> int:
        """An integer whose logarithm is uniform."""
        return round(math.exp(self.uniform(math.log(low), math.log(high))))

    def count(self, each: int) -> int:
        """How many pieces of `each` elements make a tensor of a random size."""
        return max(self.spread(max(SMALLEST, min(each, LARGEST)), LARGEST) // each, 1)

    def dtype(self) -> str:
        return self.choices(("f32", "f16", "bf16", "f64"), weights=(4, 3, 3, 0.5))[0]

    def narrow_dtype(self) -> str:
        return self.choice(("f16", "bf16"))

    def rows(self, length: int = 0, dtype: str = "") -> Layout:
        length = length or self.spread(100, 20000)
        return dense((self.count(length), length), dtype or self.dtype())

    def row_layouts(self) -> Iterator[tuple[str, Layout, int]]:
        """The label, layout and reduced axis of each kind that softmax and the norms share."""
        yield "short rows", self.rows(self.spread(2, 100)), -1
        yield "past a power of two", self.rows(2 ** self.randint(7, 16) + self.randint(1, 3)), -1
        yield "long rows", self.rows(self.spread(20000, 2**22)), -1
        for label, columns in (
            ("strided", self.spread(2, 100000)),
            ("power-of-two stride", 2 ** self.randint(4, 14)),
        ):
            length = self.spread(2, min(4096, LARGEST // columns))
            yield label, dense((self.count(length * columns), length, columns), self.dtype()), 1
        wide = self.rows()
        length = self.randint(wide.shape[1] // 4, wide.shape[1] - 1)
        start = self.randint(0, wide.shape[1] - length)
        yield "column slice", wide.columns(start, start + length), -1

    def heads(self, dim: int = 0) -> tuple[int, int, int, int]:
        dim = dim or self.choice((32, 64, 80, 96, 128, 160, 256))
        batch, heads = self.spread(1, 4), self.spread(2, 48)
        return batch, heads, self.count(batch * heads * dim), dim

    def pairing(self) -> str:
        return self.choice(("half", "interleaved"))


def _softmax(draw: Draw) -> Iterator[Case]:
    for label, x, axis in draw.row_layouts():
        yield softmax(x, label, axis=axis, op=draw.choice(("softmax", "softmax", "log_softmax")))
    yield softmax(draw.rows(), in_place=True)
    yield softmax(draw.rows(draw.spread(8, 20000), draw.narrow_dtype()), dtype="f32")

    queries, keys = draw.spread(2, 256), draw.spread(64, 4096)
    x = dense((draw.count(queries * keys), queries, keys), draw.dtype())
    mask = dense((1, queries, keys), draw.choice(("bool", x.dtype)), "keep 0.1")
    yield softmax(x, f"90% masked by {mask.dtype}", mask=mask)

    # With a deviation of 30, most logits lie about 90 to 100 under their row's largest.
    x = draw.rows(dtype=draw.choice(("f32", "f16", "bf16")))
    yield softmax(x.filled("normal 0 30"), "subnormal exp")


def _norms(draw: Draw) -> Iterator[Case]:
    ops = ("layer_norm", "rms_norm")
    for label, x, axis in draw.row_layouts():
        yield norm(draw.choice(ops), x, label, axis=axis)
    yield norm(draw.choice(ops), draw.rows(), in_place=True)
    x = draw.rows(dtype=draw.narrow_dtype())
    dtype = draw.choice((x.dtype, "f32"))
    yield norm(draw.choice(ops), x, "f32 weight", weight_dtype="f32", dtype=dtype)
    yield norm(draw.choice(ops), draw.rows(), residual=True)

    groups, side = draw.choice((8, 16, 32)), draw.spread(7, 128)
    channels = groups * draw.spread(2, 40)
    shape = (draw.count(channels * side * side), channels, side, side)
    label, layout = draw.choice((("", dense), ("channels last", channels_last)))
    yield norm("group_norm", layout(shape, draw.dtype()), label, groups=groups)


def _rope(draw: Draw) -> Iterator[Case]:
    def case(label: str, x: Layout, **options: Any) -> Case:
        pairing = draw.pairing()
        return rope(x, f"{pairing} {label}", pairing=pairing, **options)

    yield case("", dense(draw.heads(), draw.dtype()))
    yield case("short rows", dense(draw.heads(2 * draw.spread(1, 50)), draw.dtype()))
    past = 2 ** draw.randint(5, 8) + 2
    yield case("past a power of two", dense(draw.heads(past), draw.dtype()))
    yield case("transposed", heads_first(draw.heads(), draw.dtype()), per_pair=True)
    *rows, dim = draw.heads()
    qkv = heads_first((*rows, 3 * dim), draw.dtype())
    yield case("slice of QKV", qkv.columns(dim, 2 * dim))
    yield case("", dense(draw.heads(), draw.dtype()), per_pair=True, in_place=True)
    yield case("f32 tables", dense(draw.heads(), draw.narrow_dtype()), table_dtype="f32")
    yield case("positions", heads_first(draw.heads(), draw.dtype()), positions=4096, per_pair=True)

    x, pairing = dense(draw.heads(), draw.dtype()), draw.pairing()
    length = x.shape[-1] // draw.choice((2, 4))
    start = draw.choice((0, x.shape[-1] - length))
    label = f"{pairing} {start}:{start + length}"
    yield rope(x, label, rotation=Rotation((length,), pairing, pairing, start))

    blocks = tuple(2 * draw.randint(4, 32) for _ in range(draw.randint(2, 3)))
    x = dense(draw.heads(sum(blocks)), draw.dtype())
    yield rope(x, "/".join(map(str, blocks)), rotation=Rotation(blocks))


def drawn(seed: int) -> Iterator[Case]:
    draw = Draw(seed)
    for family in _softmax, _norms, _rope:
        yield from family(draw)
