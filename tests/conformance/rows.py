"""What the operands hold: ordinary values, and each kind of row that breaks other libraries."""

import numpy as np

from .floats import F64, finfo, largest, smallest_normal


def normal(rng, shape, dtype, scale=1.0, mean=0.0):
    return (rng.standard_normal(shape) * scale + mean).astype(dtype)


def changed(row, at, value):
    row = row.copy()
    row[at] = value
    return row


def stacked(kinds, dtype):
    """One row of each kind, in which a value too large for `dtype` is its largest."""
    rows = np.stack(list(kinds.values()))
    limited = np.clip(rows, -largest(dtype), largest(dtype))
    return list(kinds), np.where(np.isinf(rows), rows, limited).astype(dtype)


def hard_logits(rng, length, dtype):
    """Returns the names of the kinds, and a row of each."""
    noise, zeros, index = rng.standard_normal(length), np.zeros(length), np.arange(length)
    masked, middle, huge = zeros - np.inf, length // 2, largest(dtype)
    arithmetic = finfo(F64 if dtype == F64 else np.float32)
    absorbed = np.log(float(arithmetic.eps) / 2) - 0.01  # 1 + exp(absorbed) rounds to 1
    underflow = np.log(float(arithmetic.smallest_normal))
    kinds = {
        "gaussian": noise,
        "wide": 30 * noise,
        "equal": zeros + 0.3,
        "far above zero": 1e4 + 10 * noise,
        "far below zero": -1e7 + noise,
        "largest just inside the range that needs no pivot": changed(noise + 38, middle, 41.5),
        "largest just outside it": changed(noise + 38, middle, 41.7),
        "largest just inside, below zero": changed(-19.4 - 90 * np.abs(noise), middle, -19.3),
        "largest just outside, below zero": changed(-19.5 - 90 * np.abs(noise), middle, -19.5),
        "inside, then outside": np.where(index < middle, 38, 41) + noise,
        "far below zero, then near it": np.where(index < middle, -70, 0) + noise,
        "all largest": zeros + huge,
        "all lowest": zeros - huge,
        "both extremes": changed(zeros - huge, middle, huge),
        "subnormal": noise * smallest_normal(dtype) / 8,
        "rising gently": index / length,
        "rising": 80 * index / length,
        "rising steeply": 0.37 * index,
        "falling": -80 * index / length,
        "winner first, the rest absorbed": changed(zeros + absorbed, 0, 0),
        "winner last, the rest absorbed": changed(zeros + absorbed, -1, 0),
        "winner, the rest rounded alike": changed(zeros - 9.01, middle, 0),
        "winner by far": changed(noise, middle, 40),
        "winner, the rest subnormal": changed(zeros + underflow - 2, middle, 0),
        "two winners": changed(noise, [0, -1], 25),
        "around underflow": changed(underflow + 8 * noise, -1, 0),
        "finite mask": np.where(index % 3 == 2, -1e30, noise),
        "lowest mask": np.where(index < middle, -huge, noise),
        "masked but the last two": changed(masked, np.s_[-2:], 0),
        "masked but the first": changed(masked, 0, -300),
        "all masked": masked,
        "NaN first": changed(noise, 0, np.nan),
        "NaN last": changed(noise, -1, np.nan),
        "NaN among masked": changed(masked, middle, np.nan),
        "infinity": changed(noise, middle, np.inf),
        "infinity and NaN": changed(changed(noise, 0, np.inf), -1, np.nan),
        "gaussian again": -noise,
    }
    return stacked(kinds, dtype)


def hard_values(rng, length, dtype):
    """Returns the names of the kinds, and a row of each."""
    noise, zeros, index = rng.standard_normal(length), np.zeros(length), np.arange(length)
    odd, middle = index % 2, length // 2
    huge, tiny, eps = largest(dtype), smallest_normal(dtype), float(finfo(dtype).eps)
    kinds = {
        "gaussian": noise,
        "mean of a few deviations": 3 + noise,
        "large mean": 1000 + noise,
        "large mean, whole numbers": 40000.0 + index % 4,
        "zeros": zeros,
        "constant": zeros + 1000.1,
        "constant and largest": zeros - huge,
        "constant but the first": changed(zeros + 1024, 0, 1024 * (1 + eps)),
        "constant but the last": changed(zeros + 1024, -1, 1024 * (1 + eps)),
        "two neighbouring values": 32768 * (1 + eps * odd),
        "zeros and ones": zeros + odd,
        "squares rounded alike": (1 - 2 * odd) * 1.1,
        "squares absorbed": changed((1 - 2 * odd) * np.sqrt(eps) * 0.7, 0, 1),
        "outlier first": changed(noise, 0, 1e4),
        "outliers first": changed(noise, np.s_[:16], 1e3),
        "outlier last": changed(noise, -1, 1e4),
        "step": noise + 1000 * (index >= middle),
        "ramp": 1000 * index / length,
        "both extremes": huge * (1 - 2 * odd),
        "differences overflow": changed(zeros + huge, middle, -huge),
        "sum overflows": huge * (0.75 + np.tanh(noise) / 8),
        "squares overflow": noise * huge**0.97,
        "sum of squares overflows": np.tanh(noise) * np.sqrt(huge),
        "huge only at the end": changed(noise, -1, huge / 2),
        "squares are subnormal": noise * np.sqrt(tiny) / 64,
        "squares vanish": noise * tiny * 64,
        "subnormal": noise * tiny / 8,
        "smallest": odd * tiny * eps,
        "every magnitude": np.sign(noise) * huge ** rng.uniform(-1, 1, length),
        "NaN": changed(noise, -1, np.nan),
        "infinity": changed(noise, middle, np.inf),
        "gaussian again": -noise,
    }
    return stacked(kinds, dtype)


def hard_rows(rng, operator, length, dtype):
    exponential = "softmax" in operator or operator == "logsumexp"
    return (hard_logits if exponential else hard_values)(rng, length, dtype)


def usual_options(rng, operator, shape, dtype):
    """The other operands that a model would pass with x [rows, length]."""
    options = {}
    if operator.startswith("add_"):
        options["residual"] = normal(rng, shape, dtype)
    if operator.endswith("_norm"):
        options["weight"] = normal(rng, (1, shape[1]), dtype, 0.3, 1)
    if operator.endswith("layer_norm"):
        options["bias"] = normal(rng, (1, shape[1]), dtype)
    return options


def tables(rng, shape, dtype):
    """No two entries are alike, even within a pair, so a wrong index shows."""
    return {name: rng.uniform(-1, 1, shape).astype(dtype) for name in ("cos", "sin")}


def signed_permutation(rng, dim):
    return np.eye(dim)[rng.permutation(dim)] * rng.choice([-1, 1], dim)
