"""The backward functions, with each operand scaled independently across its type's whole range,
and with sums whose rounding errors add up."""

import itertools

import numpy as np
import pytest

import lanewise as lw

from .bounds import assert_same_bits
from .checks import NORMS, SOFTMAXES, both_norms, large
from .floats import BF16, F32, F64, finfo, largest, wider
from .gradient_checks import FROM_OUTPUT, call_on, check, check_rows, room, run_rows
from .layouts import ACROSS, ALONG, DENSE, REGIMES, Layout, with_ones
from .reference import total
from .rows import normal, signed_permutation, tables

# f16 has too few exponents to strain f32 arithmetic.
wide_types = pytest.mark.parametrize("dtype", [F32, BF16, F64])
# A row of one register, of several, and of several blocks in every regime.
lengths = pytest.mark.parametrize("length", [4, 70, large(8400)])


def sample_exponents(dtype, count):
    """Evenly spaced, from among the subnormals to the largest finite binade."""
    info = finfo(dtype)
    return np.linspace(info.minexp - info.nmant // 2, info.maxexp - 1, count).round().astype(int)


def combine_exponents(dtype, count, operand_count):
    """Returns every combination: for each operand, a column with an exponent for each row."""
    exponents = sample_exponents(dtype, count)
    return np.array(list(itertools.product(exponents, repeat=operand_count))).T[..., None]


def make_scaled(rng, exponents, length, dtype, mean=0.0):
    """Rows of magnitude 2^exponents."""
    mantissas = 1.9 * (mean + (1 - mean) * rng.uniform(-1, 1, (len(exponents), length)))
    return np.ldexp(mantissas, exponents).astype(dtype)


def name_rows(*exponents):
    return [str(row) for row in np.hstack(exponents).tolist()]


def select_regimes(length):
    return REGIMES if length < 1000 else (ALONG, ACROSS)


# ---- Norms ---------------------------------------------------------------------------------------


@pytest.mark.parametrize(("x_scale", "gradient_scale"), [(1e-20, 1e-30), (1e12, 1e27)])
@both_norms
def test_norm_whose_products_leave_the_range(device, operator, x_scale, gradient_scale):
    x = (np.array([[1, -2, 3, 5]]) * x_scale).astype(F32)
    g = (np.array([[4, 1, -2, 3]]) * gradient_scale).astype(F32)
    for eps in 0.0, 1e-5:
        check_rows(device, operator, x=x, out_gradient=g, eps=eps)


@pytest.mark.parametrize("eps", [1e-5, 0.0])
@lengths
@wide_types
@both_norms
def test_norm_with_scaled_x_and_gradient(device, rng, operator, dtype, length, eps):
    exponents = combine_exponents(dtype, 14 if length < 1000 else 4, 2)
    for mean in 0.0, 0.98:
        x = make_scaled(rng, exponents[0], length, dtype, mean)
        g = make_scaled(rng, exponents[1], length, dtype)
        regimes, names = select_regimes(length), name_rows(*exponents)
        check_rows(device, operator, (), regimes, names, x=x, out_gradient=g, eps=eps)


@lengths
@wide_types
@both_norms
def test_norm_with_scaled_x_gradient_and_weight(device, rng, operator, dtype, length):
    exponents = combine_exponents(dtype, 7 if length < 1000 else 3, 3)
    x, g, weight = (make_scaled(rng, column, length, dtype) for column in exponents)
    regimes, names = select_regimes(length), name_rows(*exponents)
    check_rows(
        device, operator, ["weight"], regimes, names, x=x, out_gradient=g, weight=weight, eps=0.0
    )


@lengths
@wide_types
@both_norms
def test_norm_with_scales_that_vary_along_the_row(device, rng, operator, dtype, length):
    """Each operand has one scale in each half of a row, and zeros."""
    halves = np.arange(length) * 2 // length
    exponents = rng.choice(sample_exponents(dtype, 9), (3, 100 if length < 1000 else 12, 2))
    x, g, weight = (make_scaled(rng, pair[:, halves], length, dtype) for pair in exponents)
    g[::3, : length // 2] = weight[1::3, length // 2 :] = 0
    regimes, names = select_regimes(length), name_rows(*exponents)
    check_rows(device, operator, (), regimes, names, x=x, out_gradient=g, weight=weight)


@wide_types
@both_norms
def test_norm_with_a_shared_scaled_weight_and_a_residual(device, rng, operator, dtype):
    exponents = combine_exponents(dtype, 7, 2)
    x = make_scaled(rng, exponents[0], 70, dtype)
    for exponent in sample_exponents(dtype, 5):
        # The magnitudes of a sum's terms must add up to a finite number.
        g = make_scaled(rng, np.minimum(exponents[1], finfo(dtype).maxexp - 8), 70, dtype)
        summed = {"weight": make_scaled(rng, [[exponent]], 70, dtype)}
        summed |= {"bias": np.zeros((1, 70), dtype)} if operator == "layer_norm" else {}
        check_rows(device, operator, list(summed), x=x, out_gradient=g, sum_gradient=g, **summed)


@pytest.mark.parametrize("channels_last", [False, True], ids=["nchw", "nhwc"])
@wide_types
def test_group_norm_with_scaled_operands(device, rng, dtype, channels_last):
    layout = Layout(order=(0, 2, 1)) if channels_last else DENSE
    x, g = (
        layout.place(make_scaled(rng, column, 6 * 40, dtype).reshape(-1, 6, 40))
        for column in combine_exponents(dtype, 7, 2)
    )
    for exponent in sample_exponents(dtype, 3):
        weight = make_scaled(rng, [[exponent]], 6, dtype)[0]
        outputs = room(layout, {"x": x})
        check(device, "group_norm", outputs, x=x, out_gradient=g, groups=2, weight=weight)


@wide_types
def test_given_statistics_with_scaled_operands(device, rng, dtype):
    exponents = combine_exponents(dtype, 7, 3)
    whole, g, weight = (make_scaled(rng, column, 40, dtype) for column in exponents)
    call = {"x": whole[:, :20], "out_gradient": g[:, :20], "weight": weight[:, :20], "eps": 0.0}
    stats = device.call(lw.Welford().update, whole)
    check(device, "layer_norm", room(DENSE, {"x": call["x"]}), stats=stats, whole=whole, **call)


@wide_types
@both_norms
def test_norm_with_a_huge_gradient_whose_sums_cancel(device, rng, operator, dtype):
    x = make_scaled(rng, sample_exponents(dtype, 14)[:, None], 64, dtype, mean=0.98)
    g = normal(rng, x.shape, dtype)
    x[:, 32], g[:, 0], g[:, 32] = x[:, 0], largest(dtype) / 4, -largest(dtype) / 4
    check_rows(device, operator, x=x, out_gradient=g)


# ---- Mean and variance ---------------------------------------------------------------------------


def test_variance_gradient_of_a_large_constant_row_is_zero(device):
    x, gradient = np.full((1, 4), 3e34, F32), np.array([65536], F32)
    assert device.mean_var_backward(None, gradient, x, -1).tolist() == [[0, 0, 0, 0]]


@pytest.mark.parametrize("mean", [0.0, 0.98, 1.0], ids=["centred", "large mean", "constant"])
@lengths
@wide_types
def test_mean_var_with_scaled_operands(device, rng, dtype, length, mean):
    exponents = combine_exponents(dtype, 8 if length < 1000 else 3, 3)
    check_rows(
        device,
        "mean_var",
        regimes=select_regimes(length),
        names=name_rows(*exponents),
        x=make_scaled(rng, exponents[0], length, dtype, mean),
        mean_gradient=make_scaled(rng, exponents[1], 1, dtype),
        variance_gradient=make_scaled(rng, exponents[2], 1, dtype),
    )


# ---- Softmax -------------------------------------------------------------------------------------


@lengths
@wide_types
@pytest.mark.parametrize("route", [*SOFTMAXES, *FROM_OUTPUT, "logsumexp"])
def test_softmax_with_scaled_x_and_gradient(device, rng, route, dtype, length):
    x_exponents = [*sample_exponents(dtype, 2), 0, 5]
    g_exponents = sample_exponents(dtype, 24 if length < 1000 else 4)
    exponents = np.array(list(itertools.product(x_exponents, g_exponents))).T[..., None]
    x = make_scaled(rng, exponents[0], length, dtype)
    call = call_on(rng, route, x)
    for mean in 0.0, 0.7:
        g_length = call["out_gradient"].shape[1]
        call["out_gradient"] = make_scaled(rng, exponents[1], g_length, dtype, mean)
        check_rows(device, regimes=select_regimes(length), names=name_rows(*exponents), **call)


@pytest.mark.parametrize("length", [300, large(8400)])
@wide_types
@pytest.mark.parametrize("route", SOFTMAXES + FROM_OUTPUT)
def test_softmax_whose_terms_underflow_but_not_their_sum(device, rng, route, dtype, length):
    """The first logit has half of the probability."""
    exponents = finfo(dtype).minexp + np.arange(-4, 20, 2)[:, None]
    x = np.zeros((len(exponents), length), dtype)
    x[:, 0] = np.log(length)
    call = call_on(rng, route, x) | {
        "out_gradient": make_scaled(rng, exponents, length, dtype, 0.7)
    }
    check_rows(device, regimes=select_regimes(length), names=name_rows(exponents), **call)


@pytest.mark.parametrize("options", [{"scale": 1e-3}, {"scale": 0.5, "softcap": 3.0}], ids=str)
@lengths
@wide_types
@pytest.mark.parametrize("operator", SOFTMAXES)
def test_softmax_options_with_a_scaled_gradient(device, rng, operator, dtype, length, options):
    exponents = np.repeat(sample_exponents(dtype, 4), 8 if length < 1000 else 2)[:, None]
    x, mask = normal(rng, (2, len(exponents), length), dtype, 2)
    call = call_on(rng, operator, x, mask=mask, sink=normal(rng, (len(x), 1), dtype), **options)
    call["out_gradient"] = make_scaled(rng, exponents, length, dtype)
    regimes, names = select_regimes(length), name_rows(exponents)
    check_rows(device, wanted=["mask", "sink"], regimes=regimes, names=names, **call)


# ---- Rotary position embedding -------------------------------------------------------------------


@pytest.mark.parametrize("kind", ["half", "interleaved", "permutation", "dense"])
@wide_types
def test_rope_with_a_scaled_gradient(device, rng, dtype, kind):
    # The dense matrix keeps the products finite, as RoPE's bound assumes.
    matrices = {
        "permutation": signed_permutation(rng, 64),
        "dense": normal(rng, (64, 64), F32) / 128,
    }
    g = make_scaled(rng, sample_exponents(dtype, 40)[:, None], 64, dtype)
    options = tables(rng, (1, 64), dtype) | {"rotation": matrices.get(kind, kind)}
    check(device, "rope", room(DENSE, {"x": g}), out_gradient=g, **options)


# ---- All operators on rows -----------------------------------------------------------------------


@pytest.mark.independent_rows
@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("route", [*NORMS, "mean_var", "softmax", "log_softmax from y"])
def test_a_scaled_row_does_not_change_the_bits_of_another(device, rng, route, dtype):
    x = normal(rng, (24, 70), dtype, 10)
    usual, exponents = call_on(rng, route, x), sample_exponents(dtype, len(x))[:, None]
    scaled = {
        name: make_scaled(rng, exponents, value.shape[1], dtype)
        for name, value in usual.items()
        if name.endswith("gradient")
    }
    for regime in ALONG, ACROSS:
        expected = [run_rows(device, regime=regime, **usual | g)["x"] for g in (scaled, {})]
        for row in device.some(range(len(x))):
            chosen = (np.arange(len(x)) == row)[:, None]
            mixed = {name: np.where(chosen, g, usual[name]) for name, g in scaled.items()}
            actual = run_rows(device, regime=regime, **usual | mixed)["x"]
            assert_same_bits(actual, np.where(chosen, *expected), f"{regime.name}, row {row}")


@pytest.mark.large
@pytest.mark.parametrize("regime", [ALONG, ACROSS], ids=lambda regime: regime.name)
@pytest.mark.parametrize("dtype", [F32, F64])
def test_bias_gradient_of_a_million_equal_terms(device, dtype, regime):
    """Equal terms round alike, so the errors of a plain sum add up."""
    terms = np.array([[1.3, 1.2, 1.9, 1.6, 1.7, 1.1, 0.1, 1 / 3]], dtype)
    g = np.broadcast_to(terms, (1 << 20, terms.size))
    for bias in np.zeros_like(terms), np.zeros((1, 1), dtype):
        results = run_rows(device, "layer_norm", regime, ["bias"], x=g, out_gradient=g, bias=bias)
        expected = len(g) * (terms if bias.size > 1 else terms.sum(dtype=np.longdouble))
        assert np.all(np.abs(results["bias"] - expected) <= 17 * finfo(dtype).eps * expected)


@pytest.mark.parametrize("shape", [(455, 9), (2000, 16), (500, 70), (20, 2100), (300, 300)])
@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("summed", ["bias", "bias beside a full weight", "mask"])
def test_summed_gradient_of_terms_that_round_alike(device, rng, summed, dtype, shape):
    """Equal terms, and terms that are each too small to change the first."""
    name, x = summed.split()[0], normal(rng, shape, dtype)
    call = {"operator": "layer_norm", "x": x}
    if name == "mask":  # With probabilities of 0, each term is the output's gradient.
        call = {"operator": "log_softmax", "x": None, "y": np.full(shape, -1e4, dtype)}
    elif summed != "bias":
        call["weight"] = x
    equal = np.full(shape, 1.3, dtype)
    for axis in 0, 1:
        absorbed = np.full(shape, 0.499 * finfo(dtype).eps, dtype)
        absorbed.swapaxes(0, axis)[0] = 1
        call[name] = np.zeros(with_ones(shape, [axis]), dtype)
        for g, regime in itertools.product((equal, absorbed), (ALONG, ACROSS)):
            actual = run_rows(device, regime=regime, wanted=[name], out_gradient=g, **call)[name]
            expected = total(g.astype(wider(dtype)), axis)
            error = np.abs(actual - expected) / (finfo(dtype).eps * expected)
            assert error.max() <= 17, f"axis {axis}, {regime.name}"
