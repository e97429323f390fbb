"""torch.ops.lanewise, torch.compile and torch.export."""

import functools
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from cases import CASES, assert_same_bits, each_function, every_case, gradients
from counting import Calls
from hypothesis import given
from hypothesis import strategies as st
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode

import lanewise as lw
import lanewise.torch

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def describe(tensors):
    """The strides of axes that have one element mean nothing."""
    return [
        (t.shape, t.dtype, [step for n, step in zip(t.shape, t.stride(), strict=True) if n > 1])
        for t in tensors
    ]


# ---- The operators -------------------------------------------------------------------------------


@each_function
def test_opcheck(case):
    tensors = case.draw(torch.float32, requires_grad=True)
    with Calls() as forward:
        results = case.run(tensors)
    with Calls() as backward:
        gradients(results, tensors)

    ((operator, args),) = forward.arguments.items()
    torch.library.opcheck(operator, args)
    for operator, args in backward.arguments.items():
        args = [arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args]
        torch.library.opcheck(operator, args)


def test_operators_have_the_defaults_of_the_functions():
    x, ops = torch.randn(2, 4, 4), torch.ops.lanewise
    operands = {"add": [x], "group": [2], "rope": [x, x]}
    for name in {case.values[0].function for case in CASES} - {"rope_tables", "rms_norm_rope"}:
        args = x, *operands.get(name.split("_")[0], [])
        operator = getattr(ops, name).default
        defaults = {p.name: p.default_value for p in operator._schema.arguments[len(args) :]}
        # With the last argument given, the dispatcher spells out all the others.
        assert_same_bits(
            operator(*args, **defaults | {"dtype": torch.float32}), getattr(lw, name)(*args)
        )


@st.composite
def strided(draw):
    shape = draw(st.lists(st.integers(1, 3), max_size=5))
    strides = [draw(st.sampled_from([0, 1, 2, 3, 9, 27])) for _ in shape]
    dtype = draw(st.sampled_from([torch.bfloat16, torch.float32, torch.float64, torch.int32]))
    return torch.ones(300, dtype=dtype).as_strided(shape, strides)


@given(strided(), st.data())
def test_fake_results_have_the_real_layout(x, data):
    axis = data.draw(st.sets(st.integers(0, x.ndim - 1)).map(tuple) if x.ndim else st.just(-1))
    keepdims = data.draw(st.booleans())

    def run(x):
        return (
            lw.softmax(x, axis),
            lw.logsumexp(x, axis, keepdims=keepdims),
            *lw.add_rms_norm(x, x.half(), axis=axis, dtype=torch.float16),
            *lw.rope_tables(x, 4),
        )

    assert describe(
        run(torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"))
    ) == (describe(run(x)))


@every_case
def test_meta_tensors(case):
    tensors = case.draw(torch.bfloat16, requires_grad=True)
    metas = {n: t.detach().to("meta").requires_grad_(t.requires_grad) for n, t in tensors.items()}
    assert describe(case.run(metas)) == describe(case.run(tensors))


def test_fake_cuda_tensors_stay_on_their_device():
    with FakeTensorMode():
        x = torch.empty(2, 4, device="cuda")
        assert lw.rope(x, x, x, torch.empty(4, 4)).device == x.device
        with pytest.raises(ValueError, match=r"^weight: is on cpu, but x is on cuda"):
            lw.rms_norm(x, torch.empty(4))


# ---- torch.compile -------------------------------------------------------------------------------


@every_case
def test_one_graph_serves_all_sizes(case):
    compiled = torch.compile(
        lambda t: case.run(t), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for sizes in {"b": 7, "s": 9, "n": 11}, {"b": 10, "s": 12, "n": 13}:
        tensors = case.draw(torch.float32, **sizes, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=True):
            results, expected = compiled(tensors), case.run(tensors)
        assert_same_bits(results, expected)
        torch.testing.assert_close(gradients(results, tensors), gradients(expected, tensors))


def test_inductor():
    """It plans memory from the fake kernels, and checks the strides of the real results."""

    def block(x, weight, mask, cos, sin):
        heads = x.unflatten(-1, (2, 8)).transpose(1, 2)
        q = lw.rms_norm_rope(heads, weight[:8], cos, sin)
        k = lw.rope(heads, cos, sin, "interleaved")
        scores = q @ k.mT
        lw.softmax(scores, scale=8**-0.5, mask=mask, causal=True, out=scores)
        y, total = lw.add_layer_norm((scores @ heads).transpose(1, 2).flatten(2), x, weight)
        return lw.log_softmax(y), lw.mean_var(lw.group_norm(total.mT, 4), -1)[1]

    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for tokens in 5, 7:
        shapes = (3, tokens, 16), (16,), (tokens,), (1, 1, tokens, 8), (1, 1, tokens, 8)
        tensors = {i: torch.randn(shape, requires_grad=i < 3) for i, shape in enumerate(shapes)}
        results, expected = compiled(*tensors.values()), block(*tensors.values())
        torch.testing.assert_close(
            (results, gradients(results, tensors)),
            (expected, gradients(expected, tensors)),
            rtol=1e-4,
            atol=1e-4,
        )


def test_inductor_passes_the_dispatcher_unless_it_is_watched():
    cases = [one.values[0] for one in CASES]
    tensors = [case.draw(torch.float32) for case in cases]

    def run_all(tensors, scalar):
        results = [case.run(drawn) for case, drawn in zip(cases, tensors, strict=True)]
        return results, lw.softmax(scalar, 0), lw.logsumexp(scalar, ())

    arguments = tensors, torch.tensor(3.0)
    compiled = torch.compile(run_all, fullgraph=True)
    results, (code,) = run_and_get_code(compiled, *arguments)
    assert_same_bits(results, run_all(*arguments))
    assert "= torch.ops.lanewise" not in code
    with torch.autograd.profiler.profile() as profile:
        assert_same_bits(compiled(*arguments), results)
    assert "lanewise::rope_tables" in [event.name for event in profile.function_events]


@pytest.mark.parametrize("options", [{}, {"fx_wrapper": True}], ids=["python", "fx"])
def test_inductor_in_the_branches_of_a_graph(options):
    def run(is_first, x):
        return torch.cond(is_first, lambda x: lw.softmax(x), lambda x: lw.rms_norm(x), (x,))

    compiled, x = torch.compile(run, fullgraph=True, options=options), torch.randn(3, 4)
    assert_same_bits(compiled(torch.tensor(True), x), lw.softmax(x))
    assert_same_bits(compiled(torch.tensor(False), x), lw.rms_norm(x))


def compiled_whole(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize(
    "rotations",
    [
        [lw.Rotation(8), lw.Rotation(8, "interleaved"), lw.Rotation(8, blocks=(4, 4))],
        [lw.Rotation.from_matrix(np.eye(8, k=k)) for k in range(3)],
    ],
    ids=["pairs", "matrices"],
)
def test_a_graph_follows_its_rotation(rotations):
    x, cos, sin = torch.randn(3, 2, 8)
    compiled = compiled_whole(lambda rotation: lw.rope(x, cos, sin, rotation))
    for rotation in rotations:
        assert_same_bits(compiled(rotation), lw.rope(x, cos, sin, rotation))

    def each():
        return [lw.rope(x, cos, sin, rotation) for rotation in rotations]

    assert_same_bits(compiled_whole(each)(), each())


def test_a_graph_follows_its_options():
    x = torch.randn(3, 4, 5)
    compiled = compiled_whole(lambda axis, scale: lw.softmax(x, axis, scale=scale))
    for axis, scale in (0, 1.0), (1, 2.0), (2, 3.0), (2, 4.0):
        assert_same_bits(compiled(axis, scale), lw.softmax(x, axis, scale=scale))


def test_arguments_as_they_come():
    def run(x, residual):
        y = lw.rms_norm(x, 2.0, axis=range(1, 2)) + lw.layer_norm(x, [1, 2, 3, 4], None, stats=None)
        y = lw.softmax(y, None, scale=x.shape[-1] ** -0.5, dtype=torch.bfloat16, out=None)
        y = lw.group_norm(y, x.shape[1] // 2)
        return lw.add_rms_norm(y, residual, sum_out=residual)[0], residual

    x, residual = torch.randn(2, 3, 4)
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_bits(compiled(x, residual.clone()), run(x, residual.clone()))


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_no_graph_can_hold_runs_eagerly():
    def run(x):
        y, stats = lw.layer_norm(x + 1, return_stats=True)
        return lw.layer_norm(y, stats=stats), torch.from_numpy(lw.softmax(np.ones(4)))

    x = torch.randn(3, 4)
    assert_same_bits(torch.compile(run, backend="aot_eager")(x), run(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lw.softmax(x, 0, 2.0),
        lambda x: lw.softmax(x, 0, axis=0),
        lambda x: lw.softmax(x, mask=x.long()),
        lambda x: lw.softmax(x, dim=0),
    ],
)
def test_compiled_calls_are_checked_too(call):
    with pytest.raises((TypeError, torch._dynamo.exc.TorchRuntimeError), match=r"argument|mask"):
        torch.compile(call, backend="eager")(torch.ones(2))


@pytest.mark.parametrize("value", [0, np.int64(1), (0, 1)], ids=repr)
def test_compiled_norm_rejects_an_integer_weight(value):
    with pytest.raises(TypeError, match=r"^weight: .* axis="):
        torch.compile(lambda x, w: lw.rms_norm(x, w), backend="eager")(torch.ones(2, 2), value)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_call_rejects_overlapping_outputs(dynamic):
    def normalise(x, buffer, start):
        return lw.add_rms_norm(x, x, out=buffer[:, :4], sum_out=buffer[:, start : start + 4])

    def normalise_into_one_row(x, buffer):
        return lw.rms_norm(x, out=buffer[:1, :4].expand_as(x))

    compile_function = functools.partial(torch.compile, backend="aot_eager", dynamic=dynamic)
    x, buffer = torch.randn(3, 4), torch.zeros(3, 8)
    errors = ValueError, torch._dynamo.exc.TorchRuntimeError
    with pytest.raises(errors, match="sum_out: overlaps out"):
        compile_function(normalise)(x, buffer, 2)
    with pytest.raises(errors, match="out: has internal overlap"):
        compile_function(normalise_into_one_row)(x, buffer)
    assert not buffer.any()
    compile_function(normalise, fullgraph=True)(x, buffer, 4)
    assert_same_bits(buffer, torch.cat(lw.add_rms_norm(x, x), 1))


def test_public_function_compiles_directly():
    x = torch.randn(3, 4)
    assert_same_bits(compiled_whole(lw.softmax)(x, 0), lw.softmax(x, 0))


def test_compiled_under_autocast_and_inference_mode():
    def run(x, weight):
        return lw.softmax(lw.rms_norm(x @ x.T, weight))

    x, weight = torch.randn(4, 8), torch.randn(4)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert_same_bits(compiled_whole(run)(x, weight), run(x, weight))
        assert run(x, weight).dtype == torch.bfloat16


def test_sizes_that_depend_on_the_data():
    def run(x):
        return lw.logsumexp(lw.rms_norm(x[x[:, 0] > 0]), 0)

    x = torch.randn(9, 4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_same_bits(compiled_whole(run)(x), run(x))


def test_compiled_autograd():
    tensors = {"x": torch.randn(3, 4, requires_grad=True)}
    expected = gradients([lw.softmax(lw.layer_norm(tensors["x"]))], tensors)
    y = lw.softmax(lw.layer_norm(tensors["x"]))
    with torch._dynamo.compiled_autograd._enable(compiled_whole):
        assert_same_bits(gradients([y], tensors), expected)


def test_a_compiled_transform():
    gradient = torch.func.grad(lambda x: lw.layer_norm(x).sin().sum())
    x = torch.randn(3, 4)
    assert_same_bits(compiled_whole(gradient)(x), gradient(x))


@pytest.mark.parametrize(
    "imports",
    ["from lanewise import softmax; import torch", "import torch._dynamo; from lanewise import *"],
)
def test_either_order_of_imports(imports):
    program = f"""{imports}
compiled = torch.compile(lambda x: softmax(x), backend="eager", fullgraph=True)
assert compiled(torch.zeros(4)).tolist() == [0.25] * 4
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)


# ---- torch.export --------------------------------------------------------------------------------


class Runner(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def forward(self, tensors):
        return self.case.run(tensors)


@each_function
@pytest.mark.parametrize("strict", [False, True], ids=["traced", "strict"])
def test_export(case, strict):
    tensors = case.draw(torch.float32, b=7, s=9, n=11)
    free = {name: [torch.export.Dim.AUTO] * tensor.ndim for name, tensor in tensors.items()}
    program = torch.export.export(Runner(case), (tensors,), dynamic_shapes=[free], strict=strict)
    assert getattr(torch.ops.lanewise, case.function).default in [
        node.target for node in program.graph.nodes
    ]
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    tensors = case.draw(torch.float32, b=10, s=12, n=13)
    assert_same_bits(torch.export.load(file).module()(tensors), case.run(tensors))
