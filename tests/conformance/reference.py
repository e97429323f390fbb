"""Each operator's definition, in the arithmetic of its input. Statistics keep their dimensions."""

import math
from dataclasses import dataclass

import numpy as np


def axes_of(x, axis):
    """The reduced axes, in ascending order."""
    return tuple(range(x.ndim) if axis is None else sorted(a % x.ndim for a in np.ravel(axis)))


def row_length(x, axis):
    return math.prod(x.shape[a] for a in axes_of(x, axis))


def total(x, axis):
    """NumPy sums pairwise only along contiguous rows, so this makes them so."""
    axes = axes_of(x, axis)
    kept = [a for a in range(x.ndim) if a not in axes]
    shape = [1 if a in axes else size for a, size in enumerate(x.shape)]
    rows = x.transpose(*kept, *axes).reshape(math.prod(shape), row_length(x, axis))
    return np.ascontiguousarray(rows).sum(axis=1).reshape(shape)


def maximum(x, axis):
    return x.max(axis=axes_of(x, axis), keepdims=True, initial=-np.inf)


# ---- Softmax -------------------------------------------------------------------------------------


def logits(x, scale=1.0, softcap=None, mask=None, causal=False):
    """Returns the logits, and the magnitude of the largest term of each."""
    z = x * scale
    if softcap is not None:
        z = softcap * np.tanh(z / softcap)
    term = np.abs(z)
    if mask is not None and mask.dtype == bool:
        z = np.where(mask, z, -np.inf)
    elif mask is not None:
        added = mask.astype(x.dtype)
        z, term = z + added, np.maximum(term, np.abs(added))
    if causal:
        queries, keys = x.shape[-2:]
        z = np.where(np.tri(queries, keys, keys - queries, dtype=bool), z, -np.inf)
    return z, term


class Softmax:
    def __init__(self, z, axis, sink=None, masked_rows="nan"):
        self.z, self.axis = z, axis
        self.sink = z.dtype.type(-np.inf) if sink is None else sink.astype(z.dtype)
        self.max = np.maximum(maximum(z, axis), self.sink)
        self.zeroed = (self.max == -np.inf) & (masked_rows == "zero" or sink is not None)

        # The sum less one winner's 1, which would swallow the rest.
        self.terms = np.exp(z - self.max)
        self.winners = total((z == self.max).astype(np.int64), axis) + (self.sink == self.max)
        self.rest = total(np.where(z == self.max, 0, self.terms), axis) + (self.winners - 1)
        self.rest += np.where(self.sink == self.max, 0, np.exp(self.sink - self.max))
        self.rest[~np.isfinite(self.max)] = np.nan

    def probabilities(self):
        return np.where(self.zeroed, 0, self.terms / (1 + self.rest))

    def logarithms(self):
        return np.where(self.zeroed, -np.inf, (self.z - self.max) - np.log1p(self.rest))

    def logsumexp(self):
        return np.where(np.isfinite(self.max), self.max + np.log1p(self.rest), self.max)

    def gap(self):
        """Between the two largest logits."""
        second = maximum(np.where(self.z == self.max, -np.inf, self.z), self.axis)
        second = np.maximum(second, np.where(self.sink == self.max, -np.inf, self.sink))
        return np.where(self.winners > 1, 0, self.max - second)


# ---- Statistics and norms ------------------------------------------------------------------------


def average(x, axis):
    return total(x, axis) / x.dtype.type(row_length(x, axis))


def centred(x, axis):
    """The second step takes away what rounding the mean left over."""
    deviations = x - average(x, axis)
    return deviations - average(deviations, axis)


def variance(x, axis, correction=0):
    count = max(row_length(x, axis) - correction, 0)
    return total(centred(x, axis) ** 2, axis) / x.dtype.type(count)


def rms_norm(x, axis, eps):
    return x / np.sqrt(average(x * x, axis) + eps)


def layer_norm(x, axis, eps):
    return rms_norm(centred(x, axis), axis, eps)


def aligned(parameter, x, axis):
    """Gives x's rank and type to a weight or bias that lies along the reduced axes."""
    parameter = parameter.astype(x.dtype)
    if parameter.ndim == x.ndim:
        return parameter
    return np.expand_dims(parameter, [a for a in range(x.ndim) if a not in axes_of(x, axis)])


# ---- Rotary position embedding -------------------------------------------------------------------


@dataclass(frozen=True)
class Rotation:
    """The arguments of lw.Rotation."""

    dim: int
    pairing: str = "half"
    blocks: tuple[int, ...] | None = None
    start: int = 0
    length: int | None = None
    output: str | None = None

    @property
    def width(self):
        if self.length is not None:
            return self.length
        return sum(self.blocks) if self.blocks else self.dim - self.start

    def pairs(self, pairing):
        """Where the a and the b of each pair lie within the turned range."""
        blocks = np.split(np.arange(self.width), np.cumsum(self.blocks or [self.width])[:-1])
        halves = [b.reshape(2, -1) if pairing == "half" else b.reshape(-1, 2).T for b in blocks]
        return np.concatenate(halves, axis=1)

    def written(self, a, b):
        """Lays out one value for each a and one for each b in the output's pairing."""
        order = np.argsort(self.pairs(self.output or self.pairing).ravel())
        return np.concatenate([a, b], axis=-1)[..., order]

    def factors(self, turned):
        """What the cosines multiply, and what the sines do."""
        a, b = (turned[..., index] for index in self.pairs(self.pairing))
        return self.written(a, b), self.written(-b, a)

    def matrix(self):
        return self.factors(np.eye(self.width))[1]


def is_signed_permutation(matrix):
    magnitudes = np.abs(matrix.astype(np.float64))
    return np.isin(magnitudes, (0, 1)).all() and all((magnitudes.sum(a) == 1).all() for a in (0, 1))


def times(x, matrix):
    """x @ matrix, in which a signed permutation's zeros do not meet an infinity."""
    matrix = matrix.astype(x.dtype)
    if not is_signed_permutation(matrix):
        return x @ matrix
    return x[..., np.abs(matrix).argmax(axis=0)] * matrix.sum(axis=0)


def angles(positions, dim, base=10000.0, frequencies=None, sections=None):
    """Of each pair, in f64 by definition."""
    widths = sections or [dim]
    if frequencies is None:
        frequencies = np.concatenate([base ** (-np.arange(0, w, 2) / w) for w in widths])
    positions = (
        positions.astype(np.float64) if sections else positions.astype(np.float64)[..., None]
    )
    return np.repeat(positions, [w // 2 for w in widths], axis=-1) * frequencies.astype(np.float64)
