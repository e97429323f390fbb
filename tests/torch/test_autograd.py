"""Gradients in eager code, by C's own route and by way of the dispatcher."""

import gc
import weakref

import definitions
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import (
    assert_same_bits,
    both_routes,
    differentiable,
    each_function,
    every_case,
    gradients,
    widened,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import lanewise as lw


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def as_function(case, tensors):
    """Of the tensors that require grad."""
    names = [name for name, tensor in tensors.items() if tensor.requires_grad]
    return lambda *values: case.run(tensors | dict(zip(names, values, strict=True)))


def rms_error(actual, expected):
    return (actual.double() - expected).square().mean().sqrt()


# ---- Values --------------------------------------------------------------------------------------


@every_case
def test_gradcheck(case):
    tensors = case.draw(requires_grad=True)
    function = as_function(case, tensors)
    assert torch.autograd.gradcheck(function, differentiable(tensors), check_batched_grad=True)


@every_case
@both_routes
def test_each_operand_alone(case, route):
    for name in case.draw():
        tensors = case.draw()
        if tensors[name].is_floating_point():
            tensors[name].requires_grad_()
            with route():
                results = case.run(tensors)
            expected = case.define(tensors)
            used = [i for i, result in enumerate(expected) if result.requires_grad]
            torch.testing.assert_close(
                gradients([results[i] for i in used], tensors),
                gradients([expected[i] for i in used], tensors),
                rtol=1e-10,
                atol=1e-10,
            )


@each_function
@given(b=st.integers(1, 5), s=st.integers(1, 40), n=st.integers(2, 300), data=st.data())
def test_any_size_and_mix_of_types(case, b, s, n, data):
    torch.manual_seed(0)
    types = st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64])
    tensors = {
        name: t.to(data.draw(types)).requires_grad_() if t.is_floating_point() else t
        for name, t in case.draw(b=b, s=s, n=n).items()
    }
    wide = widened(tensors)
    expected = gradients(case.define(wide), wide)
    roundoff = max(2**-20, *(torch.finfo(tensor.dtype).eps for tensor in differentiable(tensors)))
    for actual, exact in zip(gradients(case.run(tensors), tensors), expected, strict=True):
        assert rms_error(actual, exact) <= 8 * roundoff * (1 + exact.abs().max())


PEERS = {
    "softmax": (lambda x: lw.softmax(x), lambda x: x.softmax(-1), 0),
    "log_softmax": (lambda x: lw.log_softmax(x), lambda x: x.log_softmax(-1), 0),
    "layer_norm": (lw.layer_norm, lambda x, *affine: F.layer_norm(x, x.shape[1:], *affine), 2),
    "rms_norm": (lw.rms_norm, lambda x, weight: F.rms_norm(x, x.shape[1:], weight, 1e-6), 1),
}


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("shape", [(2000, 7), (300, 768), (3, 40000)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_error_is_at_most_twice_pytorchs(name, shape, dtype):
    ours, theirs, parameters = PEERS[name]
    shapes = [shape] + [shape[1:]] * parameters
    tensors = {i: torch.randn(s, dtype=dtype, requires_grad=True) for i, s in enumerate(shapes)}
    wide = widened(tensors)
    runs = (ours, tensors), (theirs, tensors), (theirs, wide)
    found = [gradients([function(*inputs.values())], inputs) for function, inputs in runs]
    for actual, peer, exact in zip(*found, strict=True):
        assert rms_error(actual, exact) <= 2 * rms_error(peer, exact)


@every_case
def test_gradients_do_not_depend_on_the_threads(case):
    tensors = case.draw(torch.float32, b=24, s=130, n=70, requires_grad=True)
    found = []
    for threads in 1, 2, 3:
        torch.set_num_threads(threads)
        found.append(gradients(case.run(tensors), tensors))
    assert_same_bits(found[1:], [found[0]] * 2)


@each_function
def test_no_rows(case):
    tensors = case.draw(b=0, s=0, requires_grad=True)
    for gradient, tensor in zip(
        gradients(case.run(tensors), tensors), differentiable(tensors), strict=True
    ):
        assert_same_bits(gradient, torch.zeros_like(tensor))


def test_a_matrix_with_tables_for_each_pair():
    x, cos, sin = leaf(3, 4), leaf(3, 2), leaf(3, 2)
    tensors = {"matrix": torch.tensor(lw.Rotation(4).matrix, requires_grad=True), "sin": sin}
    y = lw.rope(x, cos, sin, tensors["matrix"], per_pair=True)
    expected = definitions.rope(x, cos.repeat(1, 2), sin.repeat(1, 2), tensors["matrix"])
    torch.testing.assert_close(gradients([y], tensors), gradients([expected], tensors))


@both_routes
def test_operands_that_are_converted(route):
    x = torch.randn(3, 4, dtype=torch.complex128, requires_grad=True)
    weight, integers = leaf(4), torch.arange(12).view(3, 4)

    def loss(module, bias):
        return module.layer_norm(x.conj().imag, weight, bias) * module.rms_norm(
            integers + 0, weight
        )

    with route():
        actual = loss(lw, [1, 2, 3, 4]).sum()
    integers = integers.double()
    expected = loss(definitions, torch.arange(1, 5)).sum()
    torch.testing.assert_close(
        torch.autograd.grad(actual, (x, weight)), torch.autograd.grad(expected, (x, weight))
    )


@both_routes
def test_learned_frequencies_at_integer_positions(route):
    positions, tensors = torch.arange(5), {"frequencies": leaf(3)}
    with route():
        tables = lw.rope_tables(positions, 6, **tensors, dtype=torch.float64)
    expected = definitions.rope_tables(positions, 6, **tensors)
    torch.testing.assert_close(gradients(tables, tensors), gradients(expected, tensors))


def test_masked_rows_get_no_gradient():
    x = leaf(2, 3)
    keep = torch.tensor([[True, True, False], [False, False, False]])
    (gradient,) = gradients([lw.softmax(x, mask=keep, masked_rows="zero")], {"x": x})
    assert (gradient != 0).equal(keep)


def test_a_result_of_another_type():
    x = torch.randn(64, 8, dtype=torch.bfloat16, requires_grad=True)
    (actual,) = gradients([lw.softmax(x, dtype=torch.float32)], {"x": x})
    (expected,) = gradients([x.softmax(-1, torch.float32)], {"x": x})
    torch.testing.assert_close(actual, expected)


def test_options_are_read_at_the_time_of_the_call():
    x, axis, scale = leaf(3, 3), [0], torch.tensor(2.0)
    expected = gradients([lw.softmax(x, axis, scale=scale)], {"x": x})
    y = lw.softmax(x, axis, scale=scale)
    axis[0] = 1
    scale += 1
    assert_same_bits(gradients([y], {"x": x}), expected)


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [(lw.softmax, "axis", 1), (lw.group_norm, "groups", 2), (lw.logsumexp, "axis", 1)],
)
def test_so_are_integers_that_are_arrays(function, name, value):
    x, option = leaf(2, 4, 4), np.array(value)
    expected = gradients([function(x, **{name: value})], {"x": x})
    y = function(x, **{name: option})
    option *= 2
    assert_same_bits(gradients([y], {"x": x}), expected)


@each_function
def test_checkpointing(case):
    tensors = case.draw(requires_grad=True)
    results = checkpoint(as_function(case, tensors), *differentiable(tensors), use_reentrant=False)
    assert_same_bits(gradients(results, tensors), gradients(case.run(tensors), tensors))


@each_function
def test_a_graph_is_freed_without_the_collector(case):
    tensors = case.draw(requires_grad=True)
    gc.disable()
    try:
        references = [weakref.ref(t) for t in (*case.run(tensors), *tensors.values())]
        del tensors
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


@each_function
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(case, dtype):
    tensors = case.draw(dtype, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        results = case.run(tensors)
        found = gradients(results, tensors)
    assert_same_bits(results, case.run(tensors))
    assert_same_bits(found, gradients(case.run(tensors), tensors))


# ---- Writes --------------------------------------------------------------------------------------


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
@pytest.mark.parametrize("into", ["itself", "a buffer", "a view"])
def test_gradients_flow_through_out(name, into):
    tensors = {"x": leaf(3, 4)}
    x = 2 * tensors["x"]
    whole = x if into == "itself" else torch.zeros(3, 4).double()
    out = whole[:] if into == "a view" else whole
    assert getattr(lw, name)(x, out=out) is out
    expected = getattr(definitions, name)(2 * tensors["x"])
    torch.testing.assert_close(gradients([whole], tensors), gradients([expected], tensors))


def test_gradients_flow_through_sum_out():
    tensors = {"x": leaf(3, 4), "residual": leaf(3, 4), "weight": leaf(4)}
    x, residual = tensors["x"].clone(), tensors["residual"].clone()
    lw.add_rms_norm(x, residual, tensors["weight"], out=x, sum_out=residual)
    expected = definitions.add_rms_norm(**tensors)
    torch.testing.assert_close(gradients([x, residual], tensors), gradients(expected, tensors))


def test_what_out_held_gets_no_gradient():
    x = leaf(4)
    out = 3 * x
    lw.softmax(torch.zeros(4).double(), out=out).sum().backward()
    assert x.grad.tolist() == [0] * 4


def test_a_leaf_is_written_only_without_grad():
    x = leaf(4)
    before = x.detach().clone()
    with pytest.raises(RuntimeError, match="leaf"):
        lw.softmax(x, out=x)
    assert_same_bits(x.detach(), before)
    with torch.no_grad():
        assert lw.softmax(x, out=x).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "write",
    [
        lambda saved: lw.softmax(saved, out=saved),
        lambda saved: lw.softmax(saved[:3], out=saved[1:]),
        lambda saved: lw.softmax([1.0, 2, 3, 4], out=saved),
        lambda saved: lw.add_rms_norm(saved, saved, sum_out=saved),
    ],
)
def test_autograd_notices_a_write_to_what_it_saved(write):
    saved = torch.randn(4)
    product = leaf(4) * saved
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_autograd_notices_a_write_to_what_we_saved():
    x = leaf(4).clone()
    y = lw.layer_norm(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@both_routes
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("kind", ["boolean", "float", "learned"])
def test_mask_and_sink_may_change_before_backward(route, name, kind):
    tensors = {"x": leaf(3, 4), "bias": leaf(4).requires_grad_(kind == "learned")}

    def make_operands():
        mask = torch.arange(4) < 4 if kind == "boolean" else tensors["bias"].clone()
        return {"mask": mask, "sink": torch.ones(3, 1).double()}

    expected = getattr(definitions, name)(tensors["x"], **make_operands())
    operands = make_operands()
    with route():
        y = getattr(lw, name)(tensors["x"], **operands)
    for operand in operands.values():
        operand.zero_()
    torch.testing.assert_close(gradients([y], tensors), gradients([expected], tensors))


# ---- No gradient is dropped in silence -----------------------------------------------------------


@both_routes
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("softcap", lambda x, t: lw.logsumexp(x, softcap=t)),
        ("correction", lambda x, t: lw.mean_var(x, correction=t)),
        ("eps", lambda x, t: lw.rms_norm(x, eps=t)),
        ("weight_offset", lambda x, t: lw.rms_norm(x, x[0], weight_offset=t)),
        ("base", lambda x, t: lw.rope_tables(x, 4, base=t)),
        ("weight", lambda x, t: lw.rms_norm(x.numpy(), t)),
        ("frequencies", lambda x, t: lw.rope_tables([0, 1], 2, frequencies=t[None])),
        ("chunk", lambda x, t: lw.Welford().update(x * t)),
        ("x", lambda x, t: lw.to_device(x * t, "cpu")),
        ("matrix", lambda x, t: lw.Rotation.from_matrix(x * t)),
        ("rotation", lambda x, t: lw.rope_tables(x, 2, rotation=t * x.new([[0, 1], [-1, 0]]))),
        ("eps", lambda x, t: lw.Welford().update(x).rstd(t)),
    ],
)
def test_what_cannot_have_a_gradient_is_refused(route, name, call):
    x, t = torch.randn(2, 2), torch.ones((), requires_grad=True)
    with route(), pytest.raises((TypeError, ValueError), match=f"^{name}: "):
        call(x, t)
    with route(), torch.no_grad():
        call(x, t)


def test_given_statistics_are_constants():
    tensors = {"x": leaf(3, 4), "weight": leaf(4), "bias": leaf(4)}
    stats = lw.Welford().update(torch.randn(3, 9))
    y = lw.layer_norm(**tensors, stats=stats)
    expected = (tensors["x"] - stats.mean) * stats.rstd() * tensors["weight"] + tensors["bias"]
    stats.update(torch.randn(3, 9))
    torch.testing.assert_close(gradients([y], tensors), gradients([expected], tensors))


def test_returned_statistics_are_read_without_grad():
    tensors = {"x": leaf(3, 4), "residual": leaf(3, 4)}
    *results, stats = lw.add_layer_norm(**tensors, return_stats=True)
    assert_same_bits(gradients(results, tensors), gradients(lw.add_layer_norm(**tensors), tensors))
    with pytest.raises(ValueError, match="requires grad"):
        _ = stats.mean
    with pytest.raises(ValueError, match=r"^stats: requires grad"):
        lw.layer_norm(tensors["x"], stats=stats)
    with torch.no_grad():
        torch.testing.assert_close(stats.mean, results[1].mean(-1, True))


# ---- torch.func ----------------------------------------------------------------------------------


def loss_of(run, tensors):
    return lambda floats: sum(result.sin().sum() for result in run(tensors | floats))


def floats_of(tensors):
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


def over_first(transform):
    """Maps a function of all the floats over two values of the first."""

    def mapped(function):
        def call(floats):
            name, first = next(iter(floats.items()))
            one = transform(function)
            return torch.vmap(lambda t: one(floats | {name: t}))(torch.stack([first, first.cos()]))

        return call

    return mapped


TRANSFORMS = {
    "grad": torch.func.grad,
    "jacrev": torch.func.jacrev,
    "vmap": over_first(lambda function: function),
    "vmap-of-grad": over_first(torch.func.grad),
    "grad-of-vmap": lambda f: torch.func.grad(lambda t: over_first(lambda g: g)(f)(t).sum()),
    "functionalize": torch.func.functionalize,
}


@pytest.mark.filterwarnings("error:There is a performance drop")
@each_function
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(case, name):
    tensors = case.draw()
    actual, expected = (
        TRANSFORMS[name](loss_of(run, tensors))(floats_of(tensors))
        for run in (case.run, case.define)
    )
    torch.testing.assert_close(actual, expected)
