"""Cases with no peers, where Lanewise is held against a copy or against itself."""

from collections.abc import Callable, Iterator

from ..case import Case, dense
from .build import norm, rope, softmax
from .listed import MAIN_TYPES

Shape = tuple[int, ...]

ROW_OPS: dict[str, Callable[[Shape, str, int], Case]] = {
    "softmax": lambda shape, t, axis: softmax(dense(shape, t), axis=axis),
    "layer_norm": lambda shape, t, axis: norm("layer_norm", dense(shape, t), axis=axis),
    "rms_norm": lambda shape, t, axis: norm("rms_norm", dense(shape, t), axis=axis),
}


def large() -> Iterator[Case]:
    """256 MiB in and as much out, each with the most that it may take, in copies."""
    for t in MAIN_TYPES:
        size = 2**26 if t == "f32" else 2**27
        for build in ROW_OPS.values():
            for length in 128, 1024, 8192, 131072:
                limit = 2.0 if length > 8192 else 1.25 if t == "f32" else 1.5
                yield build((size // length, length), t, -1).noting(limit=limit)
        for pairing in "half", "interleaved":
            x = dense((1, 32, size // 4096, 128), t)
            yield rope(x, pairing, pairing=pairing).noting(limit=1.25)


def one_row() -> Iterator[Case]:
    for build in ROW_OPS.values():
        for t in MAIN_TYPES:
            for length in 2**20, 2**24:
                yield build((1, length), t, -1)


def call() -> Iterator[Case]:
    for build in ROW_OPS.values():
        yield build((64,), "f32", -1)
    yield rope(dense((1, 64), "f32"), tokens=0)


def scaling() -> Iterator[Case]:
    """Pairs of cases, both out of cache, of which the second is ten times the first."""
    for times in 1, 10:
        cases = {
            "softmax, length, f32": softmax(dense((1, times << 24), "f32")),
            "layer_norm, length, f32": norm("layer_norm", dense((1, times << 23), "f32")),
        }
        for t, size in ("f32", times << 24), ("bf16", times << 25):
            cases[f"softmax, rows, {t}"] = softmax(dense((size // 1024, 1024), t))
            cases[f"layer_norm, rows, {t}"] = norm("layer_norm", dense((size // 1024, 1024), t))
            cases[f"rope, rows, {t}"] = rope(dense((1, 32, size // 4096, 128), t))
        for name, case in cases.items():
            yield case.noting(series=name)


def _steps(low: int, high: int) -> list[int]:
    """Powers of two, the numbers just past them, and those halfway between."""
    near = {n for k in range(high.bit_length()) for n in (2**k, 2**k + 1, 3 * 2**k // 2)}
    return sorted(n for n in near if low <= n <= high)


def sweep() -> Iterator[Case]:
    size = 2**18
    points: list[tuple[str, int, Case]] = []
    for t in "f32", "bf16":
        for op in "softmax", "layer_norm":
            for n in _steps(2, 2**22):
                points.append(("row length", n, ROW_OPS[op]((max(size // n, 1), n), t, -1)))
            for n in _steps(2, 2**16):
                shape = (max(size // (64 * n), 1), 64, n)
                points.append(("columns of a strided axis", n, ROW_OPS[op](shape, t, 1)))
            for n in (2**k for k in range(16)):
                points.append(("rows of 1024", n, ROW_OPS[op]((n, 1024), t, -1)))
        for n in _steps(1, 512):
            points.append(("head size", 2 * n, rope(dense((1, 16, size // (32 * n), 2 * n), t))))
        for n in (2**k for k in range(14)):
            points.append(("tokens of 32 heads", n, rope(dense((1, 32, n, 128), t))))
    for over, at, case in points:
        yield case.noting(over=over, at=at, series=f"{case.op} {case.inputs['x'].dtype}")
