"""What works before `patch` works after it: other packages, tensor subclasses, tracers, copies."""

import copy
import gc
import io
import types
import weakref

import accelerate
import onnxruntime
import peft
import pytest
import torch
import transformers
from accelerate.hooks import remove_hook_from_module
from counting import count_calls
from test_patch import build
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from transformers.models.llama import modeling_llama
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from lanewise.torch import _support, patch

LLAMA_CALLS = {"rms_norm": 5, "rope": 4}


def assert_same_logits(model, batch, expected):
    torch.testing.assert_close(model(**batch).logits, expected, rtol=1e-4, atol=2e-5)


# ---- accelerate, PEFT and kernels ----------------------------------------------------------------


@pytest.mark.parametrize("is_patched_first", [True, False])
def test_cpu_offload(is_patched_first):
    model, batch = build("llama")
    expected = model(**batch).logits
    report = patch(model) if is_patched_first else None
    accelerate.cpu_offload(model, execution_device="cpu")
    report = report or patch(model)
    assert not report.left
    assert count_calls(model, **batch) == LLAMA_CALLS
    assert_same_logits(model, batch, expected)
    report.undo()
    assert not count_calls(model, **batch)
    assert model(**batch).logits.equal(expected)

    remove_hook_from_module(model, recurse=True)
    assert not patch(model).left
    assert count_calls(model, **batch) == LLAMA_CALLS


def test_device_map_with_disk_offload(tmp_path):
    model, batch = build("llama")
    model.save_pretrained(tmp_path)
    device_map = {"model.embed_tokens": "cpu", "model.rotary_emb": "cpu", "lm_head": "cpu"}
    device_map |= {"model.layers": "disk", "model.norm": "disk"}
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=device_map, offload_folder=tmp_path / "offload"
    )
    assert loaded.model.norm.weight.is_meta
    assert not patch(loaded).left
    assert count_calls(loaded, **batch) == LLAMA_CALLS
    assert_same_logits(loaded, batch, model(**batch).logits)


@pytest.mark.parametrize("is_patched_first", [True, False])
def test_lora_with_a_trainable_copy_of_a_norm(is_patched_first):
    model, batch = build("llama")
    config = peft.LoraConfig(
        target_modules=["q_proj"], modules_to_save=["input_layernorm"], init_lora_weights=False
    )
    report = patch(model) if is_patched_first else None
    model = peft.get_peft_model(model, config)
    report = report or patch(model)

    def compute_gradients():
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return torch.autograd.grad(model(**batch).loss, trainable)

    assert count_calls(model, **batch) == LLAMA_CALLS
    actual = compute_gradients()
    report.undo()
    assert not count_calls(model, **batch)
    torch.testing.assert_close(actual, compute_gradients(), rtol=1e-4, atol=2e-5)


def test_hub_kernel_takes_precedence():
    model, batch = build("llama")
    patch(model)
    (function,) = model.model.layers[0].self_attn._kernel_funcs.values()
    function.forward = types.MethodType(lambda _, q, k, *tables: (q, k), function)
    assert count_calls(model, **batch) == {"rms_norm": 5, "rope": 2}


# ---- Other packages' globals ---------------------------------------------------------------------


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (modeling_llama, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, k)),
        (modeling_llama, "rotate_half", lambda x: x),
        (LlamaRMSNorm, "forward", lambda self, x: x),
    ],
    ids=["apply_rotary_pos_emb", "rotate_half", "forward"],
)
def test_function_replaced_after_patch(monkeypatch, owner, name, replacement):
    model, batch = build("llama")
    original = copy.deepcopy(model)
    patch(model)
    monkeypatch.setattr(owner, name, replacement)
    assert_same_logits(model, batch, original(**batch).logits)


def test_patch_writes_no_globals():
    model, _ = build("llama")
    namespaces = modeling_llama, modeling_llama.LlamaAttention, LlamaRMSNorm
    before = [dict(vars(namespace)) for namespace in namespaces]
    patch(model)
    assert [dict(vars(namespace)) for namespace in namespaces] == before
    assert not any("lanewise" in name for name in vars(modeling_llama))


# ---- Unsupported calls ---------------------------------------------------------------------------


def make_mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8))


@pytest.mark.parametrize("cls", [nn.LayerNorm, nn.RMSNorm, LlamaRMSNorm])
def test_jagged_tensor(cls):
    x = torch.nested.nested_tensor([torch.randn(2, 8), torch.randn(3, 8)], layout=torch.jagged)
    norm = cls(8)
    expected = norm(x)
    assert patch(norm).changed
    assert norm(x).values().equal(expected.values())


def test_per_sample_gradients():
    model, x = make_mlp(), torch.randn(3, 8)
    original = copy.deepcopy(model)
    patch(model)
    for module in model, original:
        call_for_per_sample_grads(module)(x).square().sum().backward()
    torch.testing.assert_close(model[1].weight.grad_sample, original[1].weight.grad_sample)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("patch_step", [0, 1, 2])
def test_eager_quantization(patch_step):
    quantization, x = torch.ao.quantization, torch.randn(3, 8)
    original = nn.Sequential(
        quantization.QuantStub(), make_mlp(), quantization.DeQuantStub()
    ).eval()

    def quantize(model, patch_step):
        model.qconfig = quantization.default_qconfig
        for step, transform in enumerate([quantization.prepare, quantization.convert, None]):
            if step == patch_step:
                assert bool(patch(model).changed) == (step == 0)
            model = transform(model) if transform else model
            y = model(x)
        return y

    assert quantize(copy.deepcopy(original), patch_step).equal(quantize(original, None))


@pytest.mark.parametrize("cls", [nn.LayerNorm, LlamaRMSNorm])
def test_device_without_kernels(monkeypatch, cls):
    monkeypatch.setattr(_support, "_get_devices", lambda: ["cpu"])
    norm = cls(8)
    patch(norm)
    with torch._subclasses.FakeTensorMode(), torch.no_grad():
        with torch.device("cuda:0"):
            on_gpu, x = cls(8), torch.empty(2, 8)
        assert patch(on_gpu).left == {"": "this build of Lanewise has no kernels for cuda:0"}
        norm.weight, norm.bias = on_gpu.weight, None
        assert not count_calls(norm, x)
        monkeypatch.setattr(_support, "_get_devices", lambda: ["cpu", "cuda:0"])
        assert count_calls(norm, x).total() == 1


@pytest.mark.parametrize("cls", [nn.LayerNorm, LlamaRMSNorm])
def test_symbolic_trace(cls):
    model, x = nn.Sequential(cls(8)), torch.randn(2, 8)

    def list_targets():
        return sorted(str(node.target) for node in torch.fx.symbolic_trace(model).graph.nodes)

    expected_targets = list_targets()
    patch(model)
    assert list_targets() == expected_targets
    torch.testing.assert_close(torch.fx.symbolic_trace(model[0])(x), model(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export(tmp_path, dynamo):
    model, x = nn.Sequential(nn.LayerNorm(8), LlamaRMSNorm(8)).eval(), torch.randn(2, 8)
    patch(model)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), model(x))


def test_encoder_layer_report():
    layer, x = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), torch.randn(2, 3, 8)
    with patch(layer) as report:
        assert "but nn.TransformerEncoderLayer's fused inference path" in str(report)
        assert count_calls(layer, x) == {"layer_norm": 2}
    report = patch(layer.eval())
    assert not report.changed
    assert report.left.keys() == {"norm1", "norm2"}


# ---- Classes, copies and pickles -----------------------------------------------------------------


@pytest.mark.parametrize("is_patched_first", [True, False])
@pytest.mark.parametrize("cls", [nn.RMSNorm, LlamaRMSNorm])
def test_parametrization(cls, is_patched_first):
    norm, x = cls(8), torch.randn(2, 8)
    report = patch(norm) if is_patched_first else None
    parametrize.register_parametrization(norm, "weight", nn.Tanh())
    report = report or patch(norm)
    assert count_calls(norm, x) == {"rms_norm": 1}
    actual = norm(x)
    report.undo()
    assert not count_calls(norm, x)
    torch.testing.assert_close(actual, norm(x))
    parametrize.remove_parametrizations(norm, "weight")
    assert type(norm) is cls


def test_deepcopy_keeps_a_subclass_of_a_patched_class():
    norm = nn.LayerNorm(4)
    patch(norm)
    norm.__class__ = type("Subclass", (type(norm),), {})
    assert type(copy.deepcopy(norm)) is type(norm)


def test_load_under_safe_globals():
    model, stream, x = nn.Sequential(nn.LayerNorm(8), LlamaRMSNorm(8)), io.BytesIO(), torch.randn(8)
    patch(model)
    torch.save(model, stream)
    with torch.serialization.safe_globals([nn.Sequential, nn.LayerNorm, LlamaRMSNorm]):
        loaded = torch.load(io.BytesIO(stream.getvalue()))
    assert count_calls(loaded, x) == {"layer_norm": 1, "rms_norm": 1}
    assert loaded(x).equal(model(x))
    with (
        torch.serialization.safe_globals([nn.Sequential, nn.LayerNorm]),
        pytest.raises(Exception, match=r"Unsupported global.*LlamaRMSNorm"),
    ):
        torch.load(io.BytesIO(stream.getvalue()))


def test_patched_module_is_freed_without_the_garbage_collector():
    norm = LlamaRMSNorm(12)
    patch(norm)
    reference = weakref.ref(norm.weight)
    gc.disable()
    try:
        del norm
        assert reference() is None
    finally:
        gc.enable()


# ---- Higher derivatives --------------------------------------------------------------------------


def test_gradient_penalty_and_forward_mode():
    model, _ = build("llama")
    model.set_attn_implementation("eager")
    x, tangent = torch.randn(2, 1, 3, 32)

    def compute_logits(embeddings):
        return model(inputs_embeds=embeddings, use_cache=False).logits

    def compute_derivatives():
        leaf = x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(compute_logits(leaf).sin().sum(), leaf, create_graph=True)
        (penalty_gradient,) = torch.autograd.grad(gradient.square().mean(), leaf)
        return penalty_gradient, torch.func.jvp(compute_logits, (x,), (tangent,))[1]

    expected = compute_derivatives()
    patch(model)
    torch.testing.assert_close(compute_derivatives(), expected, rtol=1e-3, atol=1e-3)
