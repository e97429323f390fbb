"""torch.fx, ONNX, and exported programs without Lanewise's operators."""

import io
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from cases import CASES, assert_same_bits, every_case
from counting import count_calls

import lanewise as lw
from lanewise.torch.ops import get_decompositions


class Runner(torch.nn.Module):
    """Runs several cases on one flat list of tensors, so that they share the cost of an export."""

    def __init__(self, cases):
        super().__init__()
        self.cases = [(case, list(case.draw())) for case in cases]

    def draw(self, **sizes):
        return [t for case, _ in self.cases for t in case.draw(torch.float32, **sizes).values()]

    def forward(self, tensors):
        indices = iter(range(1000))
        return [
            result
            for case, names in self.cases
            for result in case.run({name: tensors[next(indices)] for name in names})
        ]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias, self.rms_weight = (
            torch.nn.Parameter(torch.randn(8)) for _ in range(3)
        )

    def forward(self, x):
        return lw.softmax(lw.rms_norm(lw.layer_norm(x, self.weight, self.bias), self.rms_weight))


ALL_CASES = [case.values[0] for case in CASES]


# ---- torch.fx ------------------------------------------------------------------------------------


@every_case
def test_symbolic_trace(case):
    tensors = case.draw()

    def run(proxies):
        result = getattr(lw, case.function)(
            **case.arguments | {name: proxies[name] for name in tensors}
        )
        return result

    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(run)))
    assert_same_bits(traced(tensors), run(tensors))
    assert count_calls(traced, tensors) == {case.function: 1}


def test_symbolic_trace_with_computed_options_and_constants():
    constant = torch.randn(3, 4)

    def run(x):
        y, total = lw.add_rms_norm(x, x, np.arange(4.0), eps=np.float32(0.5))
        return y + lw.softmax(constant, scale=total.shape[-1] ** -0.5)

    x = torch.randn(3, 4)
    assert_same_bits(torch.fx.symbolic_trace(run)(x), run(x))


# ---- torch.export --------------------------------------------------------------------------------


def test_decomposed_program_has_only_aten_operators():
    program = torch.export.export(Block(), (torch.randn(3, 8),))
    decomposed = program.run_decompositions(get_decompositions())
    assert "lanewise" in program.graph_module.code
    assert "lanewise" not in decomposed.graph_module.code
    x = torch.randn(3, 8)
    torch.testing.assert_close(decomposed.module()(x), program.module()(x))


# ---- ONNX ----------------------------------------------------------------------------------------

ignore_deprecation = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def export_onnx(module, args, dynamo, **options):
    if dynamo:
        return torch.onnx.export(
            module, args, opset_version=23, verbose=False, **options
        ).model_proto
    file = io.BytesIO()
    torch.onnx.export(module, args, file, dynamo=False, opset_version=18, **options)
    return onnx.load_from_string(file.getvalue())


def run_onnx(model, tensors):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    feeds = {i.name: t.numpy() for i, t in zip(session.get_inputs(), tensors, strict=True)}
    return [torch.as_tensor(result) for result in session.run(None, feeds)]


@ignore_deprecation
@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])
def test_onnx_runtime_runs_every_case(dynamo):
    runner = Runner(ALL_CASES).eval()
    model = export_onnx(runner, (runner.draw(),), dynamo)
    assert {node.domain for node in model.graph.node} == {""}
    tensors = runner.draw()
    torch.testing.assert_close(run_onnx(model, tensors), runner(tensors), rtol=1e-4, atol=1e-5)


@ignore_deprecation
@pytest.mark.parametrize("source", ["module", "program", "torchscript"])
def test_onnx_has_standard_nodes(source):
    block, args = Block().eval(), (torch.randn(3, 8),)
    shapes = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}]}
    if source == "torchscript":
        model = export_onnx(block, args, False, input_names=["x"], dynamic_axes={"x": [0]})
        assert {"LayerNormalization", "Softmax"} <= {node.op_type for node in model.graph.node}
    else:
        exported = block if source == "module" else torch.export.export(block, args, **shapes)
        model = export_onnx(exported, args, True, **shapes)
        types = [node.op_type for node in model.graph.node]
        assert types == ["LayerNormalization", "RMSNormalization", "Softmax"]
    x = torch.randn(5, 8)
    torch.testing.assert_close(run_onnx(model, [x]), [block(x)])
