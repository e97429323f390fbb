"""What the decompositions provide: higher derivatives, forward mode, vmap, and a tensor scale."""

import math
from functools import partial

import definitions
import numpy as np
import pytest
import torch
from cases import (
    PARTIAL,
    assert_same_bits,
    both_routes,
    differentiable,
    each_function,
    every_case,
    gradients,
)
from counting import Calls, count_calls
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import lanewise as lw
from lanewise.torch.ops import get_decompositions

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


def get_floats(tensors):
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


def make_loss(run, tensors):
    """A function of the float tensors. It ignores the -inf of a masked log-probability."""
    return lambda floats: sum(y.nan_to_num(0, 0, 0).sin().sum() for y in run(tensors | floats))


class Decomposing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return get_decompositions().get(function, function)(*args, **kwargs or {})


def run_decomposed(function, *args, **kwargs):
    with Decomposing():
        return function(*args, **kwargs)


def run_batched(function, x, **options):
    batch = torch.vmap(lambda x: function(x, **options))(x[None])
    return tree_map(lambda result: result[0], batch)


# ---- Agreement with the kernels ------------------------------------------------------------------


@every_case
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_decompositions_match_the_kernels(case, dtype):
    tensors = case.draw(dtype, requires_grad=True)
    with Calls() as calls:
        gradients(case.run(tensors), tensors)
    assert calls.arguments
    table = get_decompositions()
    tolerances = {"rtol": 2**-7, "atol": 1e-6} if dtype == torch.bfloat16 else {}
    for operator, args in calls.arguments.items():
        with torch.no_grad(), Calls() as nested_calls:
            actual = table[operator](*args)
        assert not nested_calls.counts
        torch.testing.assert_close(actual, operator(*args), **tolerances)


SPECIAL_ROWS = torch.tensor(
    [[1, 2, -math.inf], [-math.inf] * 3, [0, math.nan, 1], [0, math.inf, 1], [3e38, -3e38, 0]]
)
LARGE_ROWS = torch.tensor([[1e7, 1e7 + 1, 1e7 + 3], [3e38, -3e38, 1e38], [0.1, 0.1, 0.1]])
PERMUTATION = lw.Rotation(6, blocks=(2, 4)).matrix


@pytest.mark.parametrize(
    ("function", "x", "options"),
    [
        (lw.softmax, SPECIAL_ROWS, {}),
        (lw.softmax, SPECIAL_ROWS, {"masked_rows": "zero"}),
        (lw.softmax, SPECIAL_ROWS, {"sink": 0.5}),
        (lw.softmax, SPECIAL_ROWS, {"sink": -math.inf}),
        (lw.softmax, SPECIAL_ROWS, {"mask": [True, False, True], "softcap": 2.0}),
        (lw.softmax, SPECIAL_ROWS, {"causal": True}),
        (lw.softmax, SPECIAL_ROWS, {"axis": ()}),
        (lw.log_softmax, SPECIAL_ROWS[:4], {"masked_rows": "zero"}),
        (lw.logsumexp, SPECIAL_ROWS, {"axis": 1}),
        (lw.logsumexp, torch.ones(2, 0), {"axis": 1}),
        (lw.softmax, torch.tensor(2.0), {}),
        (lw.softmax, torch.arange(3), {}),
        (lw.mean_var, LARGE_ROWS, {"axis": 1, "dtype": torch.float64}),
        (lw.mean_var, LARGE_ROWS, {"axis": 1, "correction": 5}),
        (lw.mean_var, torch.ones(2, 0), {"axis": 1}),
        (lw.layer_norm, LARGE_ROWS, {"weight": 2.0, "bias": [1.0, 2.0, 3.0]}),
        (lw.rms_norm, LARGE_ROWS, {"axis": ()}),
        (lw.rms_norm, torch.randn(2, 3, 4), {"axis": (2, 0), "weight": torch.randn(2, 4)}),
        (lw.group_norm, LARGE_ROWS, {"groups": 1, "weight": LARGE_ROWS[2:]}),
        (lw.rope_tables, torch.arange(3), {"dim": 4, "rotation": PARTIAL}),
        (lw.rope_tables, torch.arange(3), {"dim": 6, "rotation": PERMUTATION}),
        (
            lw.rope,
            torch.tensor([1, 2, math.inf, 4, 5, 6]),
            {
                "cos": [1.0, 2.0, 3.0],
                "sin": [4.0, 5.0, 6.0],
                "rotation": lw.Rotation.from_matrix(PERMUTATION),
                "per_pair": True,
            },
        ),
    ],
)
@pytest.mark.parametrize("run", [run_decomposed, run_batched])
def test_edge_cases_match_the_kernels(run, function, x, options):
    actual, expected = run(function, x, **options), function(x, **options)
    torch.testing.assert_close(actual, expected, equal_nan=True)


ONES, IDENTITY = torch.ones(2, 4), lw.Rotation.from_matrix(np.eye(4))


@pytest.mark.parametrize(
    ("function", "name", "options"),
    [
        (lw.softmax, "axis", {"axis": 2}),
        (lw.softmax, "axis", {"axis": (1, -1)}),
        (lw.softmax, "mask", {"mask": torch.ones(3, 2, 4)}),
        (lw.softmax, "sink", {"sink": torch.ones(2)}),
        (lw.softmax, "causal", {"axis": 0, "causal": True}),
        (lw.softmax, "softcap", {"softcap": 0.0}),
        (lw.softmax, "masked_rows", {"masked_rows": "one"}),
        (lw.layer_norm, "weight", {"weight": torch.ones(4), "axis": 0}),
        (lw.layer_norm, "eps", {"eps": -1.0}),
        (lw.add_rms_norm, "residual", {"residual": ONES[:1]}),
        (lw.group_norm, "groups", {"groups": 3}),
        (lw.rope, "cos", {"cos": ONES[0], "sin": ONES}),
        (lw.rope, "sin", {"cos": ONES, "sin": ONES[:, :1]}),
        (lw.rope, "rotation", {"cos": ONES, "sin": ONES, "rotation": PARTIAL}),
        (
            lw.rope,
            "no.* pairs|per_pair",
            {"cos": ONES[:, :2], "sin": ONES[:, :2], "per_pair": True, "rotation": IDENTITY},
        ),
        (lw.rope, "positions|index", {"cos": ONES, "sin": ONES, "positions": [0, -1]}),
    ],
)
def test_decompositions_reject_what_the_kernels_reject(function, name, options):
    for run in function, partial(run_decomposed, function), partial(run_batched, function):
        with pytest.raises((ValueError, IndexError), match=name):
            run(ONES, **options)


# ---- Derivatives ---------------------------------------------------------------------------------


@every_case
@both_routes
def test_second_and_third_derivatives(case, route):
    tensors = case.draw(requires_grad=True)

    def compute_derivatives(run):
        loss, derivatives = make_loss(run, tensors)({}), []
        for _ in range(3):
            derivatives.append(
                torch.autograd.grad(loss, differentiable(tensors), create_graph=True)
            )
            loss = sum(derivative.sin().sum() for derivative in derivatives[-1])
        return derivatives

    with route():
        actual = compute_derivatives(case.run)
    if case.function == "softmax" and case.arguments.get("causal"):  # the reference gives NaN
        assert torch.autograd.gradgradcheck(lambda x: case.run(tensors | {"x": x}), tensors["x"])
    else:
        torch.testing.assert_close(actual, compute_derivatives(case.define), rtol=1e-6, atol=1e-6)


def test_second_derivative_with_given_statistics():
    x, weight = (torch.randn(shape).double().requires_grad_() for shape in [(3, 4), (4,)])
    stats = lw.Welford().update(torch.randn(3, 9))
    assert torch.autograd.gradgradcheck(
        lambda *args: lw.layer_norm(*args, stats=stats), (x, weight)
    )


@pytest.mark.parametrize("function", [lw.softmax, lw.log_softmax, lw.logsumexp])
def test_excluded_nan_reaches_no_derivative(function):
    keep = torch.tensor([[True, True, False], [False, False, False]])
    options = {} if function is lw.logsumexp else {"masked_rows": "zero"}

    def compute_loss(x):
        y = function(x, -1, softcap=3.0, mask=keep, **options)
        return y.nan_to_num(0, 0, 0).square().sum()

    x = torch.randn(2, 3).double()
    expected = torch.func.hessian(compute_loss)(x)
    assert expected.isfinite().all()
    for transform in torch.func.hessian, lambda f: torch.func.jacrev(torch.func.grad(f)):
        torch.testing.assert_close(transform(compute_loss)(x.where(keep, math.nan)), expected)


@every_case
def test_forward_mode(case):
    tensors = case.draw()
    with forward_ad.dual_level():
        duals = {k: forward_ad.make_dual(v, v.cos()) for k, v in get_floats(tensors).items()}
        actual, expected = (
            [tuple(forward_ad.unpack_dual(y)) for y in run(tensors | duals)]
            for run in (case.run, case.define)
        )
        assert count_calls(case.run, tensors) == {case.function: 1}  # no tangent, so fused
    torch.testing.assert_close(actual, expected)


@each_function
@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev], ids=["fwd", "rev"])
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev], ids=["fwd", "rev"])
def test_hessian(case, outer, inner):
    tensors = case.draw(b=1, s=2, n=3)
    actual, expected = (
        outer(inner(make_loss(run, tensors)))(get_floats(tensors))
        for run in (case.run, case.define)
    )
    torch.testing.assert_close(actual, expected)


def test_first_derivative_is_fused_with_create_graph():
    x = torch.randn(3, 4, requires_grad=True)
    loss = lw.softmax(lw.layer_norm(x)).square().sum()
    counts = count_calls(torch.autograd.grad, loss, x, create_graph=True)
    assert counts == {"softmax_backward": 1, "layer_norm_backward": 1}


# ---- vmap ----------------------------------------------------------------------------------------


@every_case
def test_vmap_over_each_operand(case):
    samples = [case.draw(), case.draw()]
    for name in samples[0]:

        def run(operand, name=name):
            tensors = samples[0] | {name: operand}
            loss = make_loss(case.run, tensors)
            return case.run(tensors), torch.func.grad(loss)(get_floats(tensors))

        operands = [sample[name] for sample in samples]
        expected = tree_map(lambda *ys: torch.stack(ys), *map(run, operands))
        torch.testing.assert_close(torch.vmap(run, -1)(torch.stack(operands, -1)), expected)


def test_per_sample_gradients_take_one_fused_call():
    def compute_loss(weight, x):
        return lw.log_softmax(lw.rms_norm(x, weight))[0]

    function = torch.vmap(torch.func.grad(compute_loss), (None, 0))
    counts = count_calls(function, torch.randn(4), torch.randn(5, 4))
    assert counts == {
        name + suffix: 1 for name in ("rms_norm", "log_softmax") for suffix in ("", "_backward")
    }


@each_function
def test_nested_vmap(case):
    samples = [[case.draw() for _ in range(2)] for _ in range(3)]

    def stack(trees):
        return tree_map(lambda *tensors: torch.stack(tensors), *trees)

    actual = torch.vmap(torch.vmap(case.run))(stack(map(stack, samples)))
    torch.testing.assert_close(actual, stack(stack(map(case.run, row)) for row in samples))


@each_function
def test_vmap_over_an_empty_batch(case):
    tensors = case.draw()
    batch = {name: tensor.new_empty(0, *tensor.shape) for name, tensor in tensors.items()}
    shapes = [y.shape for y in torch.vmap(case.run)(batch)]
    assert shapes == [(0, *y.shape) for y in case.run(tensors)]


# ---- scale ---------------------------------------------------------------------------------------


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    ("kind", "backend"),
    [("float", "aot_eager"), ("size", "aot_eager"), ("tensor", "aot_eager"), ("float", "inductor")],
)
def test_changing_scale_does_not_recompile(kind, backend):
    def run(x, scale):
        return lw.softmax(x, scale=x.shape[-1] ** -0.5 if kind == "size" else scale)

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(run, backend=counter, fullgraph=True, dynamic=True)
    for size, scale in (5, 0.3), (6, 0.7), (7, -1.1):
        tensors = {"x": torch.randn(3, size, requires_grad=True)}
        scale = torch.tensor(scale) if kind == "tensor" else scale
        actual, expected = compiled(tensors["x"], scale), run(tensors["x"], scale)
        assert_same_bits(actual, expected)
        assert_same_bits(gradients([actual], tensors), gradients([expected], tensors))
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_scale_has_derivatives(name):
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    scale = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)

    def run(x, scale):
        return getattr(lw, name)(x, -1, scale=scale)

    torch.testing.assert_close(run(x, scale), getattr(definitions, name)(x, -1, scale=scale))
    assert torch.autograd.gradcheck(run, (x, scale), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, (x, scale))
    assert torch.autograd.gradcheck(
        lambda scale: getattr(torch.ops.lanewise, name)(x, scale_tensor=scale), scale
    )
    scales = torch.tensor([0.5, 2.0])
    expected = torch.stack([run(x, scale) for scale in scales])
    torch.testing.assert_close(torch.vmap(run, (None, 0))(x, scales), expected)
    gradient = torch.func.grad(lambda x, scale: run(x, scale).sin().sum())
    expected = torch.stack([gradient(x, scale) for scale in scales])
    torch.testing.assert_close(torch.vmap(gradient, (None, 0))(x, scales), expected)


def test_learned_scale_ignores_masked_logits():
    scale = torch.tensor(0.5, requires_grad=True)
    x = torch.tensor([1, 2, -math.inf], dtype=torch.bfloat16)
    y, expected = lw.softmax(x, scale=scale), (x[:2].float() * scale).softmax(0).bfloat16()
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(*(torch.autograd.grad(result[0], scale) for result in (y, expected)))


@both_routes
def test_scalar_sink(route):
    x, sink = torch.randn(2, 3, 4).double(), torch.tensor(0.5).double().requires_grad_()
    with route():
        assert_same_bits(lw.softmax(x, sink=0.5), lw.softmax(x, sink=sink.detach().view(1, 1, 1)))
        assert torch.autograd.gradcheck(lambda sink: lw.log_softmax(x, sink=sink), sink)


def test_number_operand_follows_x_to_its_device():
    x = torch.empty(2, 4, device="meta")
    assert lw.softmax(x, sink=0.0, mask=[True] * 4, scale=np.float32(2)).device == x.device
