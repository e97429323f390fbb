"""`patch`, on torch.nn's modules and on small random models of each family."""

import copy
import pickle

import pytest
import torch
import transformers
from cases import assert_same_bits
from counting import count_calls
from manual import run_python
from torch import nn
from transformers.models.llama import modeling_llama

from lanewise.torch import LayerNorm, patch

ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
ENCODER |= {"num_attention_heads": 4}
DECODER = ENCODER | {"vocab_size": 64, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
IMAGES = {"image_size": 16, "patch_size": 4}
STAGES = IMAGES | {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 2]}
VISION_TOWER = {
    "vision_config": ENCODER | IMAGES,
    "mm_tokens_per_image": 4,
    "image_token_index": 63,
}

# The model's class, its configuration, and the calls of one forward pass.
FAMILIES = {
    "llama": ("LlamaForCausalLM", DECODER, {"rms_norm": 5, "rope": 4}),
    "qwen2": ("Qwen2ForCausalLM", DECODER, {"rms_norm": 5, "rope": 4}),
    "qwen3": ("Qwen3ForCausalLM", DECODER, {"rms_norm": 9, "rope": 4}),
    "gemma3": ("Gemma3ForCausalLM", DECODER, {"rms_norm": 13, "rope": 4}),
    "gemma3-vision": (
        "Gemma3ForConditionalGeneration",
        VISION_TOWER | {"text_config": DECODER},
        {"rms_norm": 13, "rope": 4},
    ),
    "gpt-oss": (
        "GptOssForCausalLM",
        DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2},
        {"rms_norm": 5, "rope": 4},
    ),
    "gpt2": (
        "GPT2LMHeadModel",
        {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 64},
        {"layer_norm": 5},
    ),
    "bert": ("BertForMaskedLM", ENCODER | {"vocab_size": 64}, {"layer_norm": 6}),
    "vit": ("ViTForImageClassification", ENCODER | IMAGES, {"layer_norm": 5}),
    "convnext": ("ConvNextForImageClassification", STAGES, {"layer_norm": 6}),
    "convnextv2": ("ConvNextV2ForImageClassification", STAGES, {"layer_norm": 6}),
}

every_family = pytest.mark.parametrize("family", FAMILIES)


def build(family):
    """A model whose norms are not the identity, and a batch for it."""
    name, settings, _ = FAMILIES[family]
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**copy.deepcopy(settings))).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    if "Image" in name:
        return model, {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}
    tokens = torch.randint(1, 60, (2, 7))
    return model, {"input_ids": tokens, "labels": tokens}


def logits_and_gradients(model, batch):
    output = model(**batch)
    return output.logits, torch.autograd.grad(output.loss, model.parameters(), allow_unused=True)


# ---- The families --------------------------------------------------------------------------------


@every_family
def test_same_logits_and_gradients(family):
    model, batch = build(family)
    expected, state = logits_and_gradients(model, batch), copy.deepcopy(model.state_dict())
    with patch(model) as report:
        assert report.changed
        assert not report.left
        torch.testing.assert_close(
            logits_and_gradients(model, batch), expected, rtol=1e-4, atol=2e-5
        )
        assert_same_bits(model.state_dict(), state)
    assert_same_bits(logits_and_gradients(model, batch), expected)


@every_family
def test_calls_are_counted_in_that_model_alone(family):
    (model, batch), (before, _) = build(family), build(family)
    report = patch(model)
    after, _ = build(family)

    forward = FAMILIES[family][2]
    backward = {f"{name}_backward": count for name, count in forward.items()}
    assert count_calls(model, **batch) == forward
    assert count_calls(logits_and_gradients, model, batch) == forward | backward
    assert not count_calls(before, **batch)
    assert not count_calls(after, **batch)
    report.undo()
    assert not count_calls(model, **batch)


@every_family
@pytest.mark.parametrize("precision", ["bf16", "autocast"])
def test_every_module_keeps_its_result_type(family, precision):
    model, batch = build(family)
    if precision == "bf16":
        model.bfloat16()
        batch = {k: t.bfloat16() if t.is_floating_point() else t for k, t in batch.items()}
    seen = []
    for module in model.modules():
        module.register_forward_hook(lambda _, __, y: seen.append(getattr(y, "dtype", None)))

    def run():
        seen.clear()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            return model(**batch).loss.item(), list(seen)

    loss, types = run()
    patch(model)
    assert run() == (pytest.approx(loss, rel=0.05), types)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("family", ["qwen3", "convnext"])
def test_compiled_before_and_after(family):
    model, batch = build(family)
    del batch["labels"]
    graphs = []

    def backend(graph, _):
        graphs.append([n for n in graph.graph.nodes if str(n.target).startswith("lanewise.")])
        return graph

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    expected = compiled(**batch).logits
    with patch(model):
        torch.testing.assert_close(compiled(**batch).logits, expected, rtol=1e-4, atol=2e-5)
    assert_same_bits(compiled(**batch).logits, expected)
    assert [len(graph) for graph in graphs] == [0, sum(FAMILIES[family][2].values())]


def test_exported():
    model, batch = build("llama")
    arguments = {"input_ids": batch["input_ids"], "use_cache": False}
    patch(model)
    exported = torch.export.export(model, (), arguments).module()
    assert count_calls(exported, **arguments) == FAMILIES["llama"][2]
    torch.testing.assert_close(exported(**arguments).logits, model(**arguments).logits)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_patched_and_has_its_own_weights(duplicate):
    model, _ = build("llama")
    layer = model.model.layers[0]
    report = patch(layer)
    twin = duplicate(layer)
    report.undo()

    x, tables = torch.randn(1, 3, 32), torch.randn(2, 1, 3, 8).unbind()
    expected = layer(x, position_embeddings=tables)
    nn.init.zeros_(layer.input_layernorm.weight)
    assert count_calls(twin, x, position_embeddings=tables) == {"rms_norm": 2, "rope": 2}
    torch.testing.assert_close(twin(x, position_embeddings=tables), expected, rtol=1e-4, atol=1e-4)


def test_saved_and_loaded_by_transformers(tmp_path):
    model, batch = build("llama")
    expected = model(**batch).logits
    patch(model)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same_bits(loaded(**batch).logits, expected)


def test_later_changes_to_the_family_still_apply(monkeypatch):
    model, batch = build("llama")
    model.set_attn_implementation("eager")
    patch(model)
    monkeypatch.setattr(modeling_llama, "eager_attention_forward", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(**batch)


def test_attentions_are_still_reported():
    model, batch = build("llama")
    model.set_attn_implementation("eager")
    patch(model)
    assert len(model(**batch, output_attentions=True).attentions) == 2


# ---- What is changed and what is left ------------------------------------------------------------


class Doubled(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


def test_the_report():
    own_forward, shared = nn.LayerNorm(4), nn.RMSNorm(4)
    own_forward.forward = torch.sin
    layers = nn.LayerNorm(4), shared, shared, nn.GroupNorm(2, 4), nn.Linear(4, 4)
    model = nn.Sequential(*layers, Doubled(4), nn.BatchNorm1d(4), LayerNorm(4), own_forward)
    x = torch.randn(3, 4, 4)
    expected, random_state = model(x), torch.get_rng_state()

    report = patch(model)
    assert report.changed == {"0": "norm", "1": "norm", "3": "norm"}
    assert report.left == {
        "5": "its results differ from LayerNorm's and RMSNorm's",
        "6": "it reads `num_batches_tracked`, a Tensor",
        "7": "it is on Lanewise already",
        "8": "it has a forward of its own",
    }
    assert "Changed 3 modules, left 4" in str(report)
    assert "1 Doubled: left, as its results differ" in str(report)
    assert count_calls(model, x) == {"layer_norm": 2, "rms_norm": 2, "group_norm": 1}
    torch.testing.assert_close(model(x), expected, rtol=1e-4, atol=1e-4)
    assert torch.get_rng_state().equal(random_state)

    assert not patch(model).changed
    report.undo()
    report.undo()
    assert [type(layer) for layer in layers[:4]] == [nn.LayerNorm, *[nn.RMSNorm] * 2, nn.GroupNorm]


def test_a_known_class_with_other_maths_is_left(monkeypatch):
    monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: x.flip(-1))
    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "forward", lambda self, x: x * self.weight)
    report = patch(build("llama")[0])
    assert not report.changed
    assert len(report.left) == 7
    assert all("its results differ" in reason for reason in report.left.values())


def test_a_model_without_weights_yet():
    with torch.device("meta"):
        model, _ = build("qwen3")
        assert not patch(model).left


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_that_nests_its_batch():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 2).eval()
    nested = []
    encoder.layers[1].norm1.register_forward_hook(lambda _, __, y: nested.append(y.is_nested))
    x, padding = torch.randn(2, 3, 8), torch.tensor([[0, 0, 0], [0, 0, 1]]).bool()
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        patch(encoder)
        torch.testing.assert_close(encoder(x, src_key_padding_mask=padding), expected)
    assert nested == [True, True]


def test_a_bare_norm_with_a_hook():
    norm, calls = nn.LayerNorm(4), []
    norm.register_forward_hook(lambda *_: calls.append(1))
    assert patch(norm).changed == {"": "norm"}
    assert count_calls(norm, torch.ones(4)) == {"layer_norm": 1}
    assert calls == [1]


def test_samples():
    run_python("docs/patch.md")
