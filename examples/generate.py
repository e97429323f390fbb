"""Greedy generation with a Llama-style model: NumPy multiplies the matrices, and Lanewise does
every norm, RoPE and softmax. With no arguments, it checks that it writes what transformers does.
"""

import argparse
import json
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import lanewise as lw

Array = NDArray[np.float32]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
CONTINUATION = (
    " Paris. Paris is the largest city in France and the capital of the French department"
)
TOKENS = 16


class Llama:
    def __init__(self, folder: Path, context: int) -> None:
        config = json.loads((folder / "config.json").read_text())
        checkpoint = load_file(folder / "model.safetensors")
        self.weights = {
            name.removeprefix("model.").removesuffix(".weight"): array.astype(np.float32)
            for name, array in checkpoint.items()
        }
        self.layers, self.eps = config["num_hidden_layers"], config["rms_norm_eps"]
        self.groups = config["num_key_value_heads"]
        self.dim = config["hidden_size"] // config["num_attention_heads"]
        self.cos, self.sin = lw.rope_tables(
            np.arange(context), self.dim, base=config["rope_theta"], dtype=np.float32
        )
        shape = 2, self.layers, self.groups, 1, context, self.dim
        self.keys, self.values = np.empty(shape, np.float32)
        self.seen = 0

    def linear(self, x: Array, name: str) -> Array:
        y: Array = x @ self.weights[name].T
        return y

    def attention(self, x: Array, layer: int) -> Array:
        def heads(name: str) -> Array:
            """A view [key heads, heads that share one, tokens, dim]. Lanewise takes it as it is."""
            y = self.linear(x, f"layers.{layer}.self_attn.{name}_proj")
            return y.reshape(len(x), self.groups, -1, self.dim).transpose(1, 2, 0, 3)

        new = slice(self.seen, self.seen + len(x))
        cos, sin = self.cos[None, None, new], self.sin[None, None, new]
        keys, values = self.keys[layer, :, :, : new.stop], self.values[layer, :, :, : new.stop]
        queries = lw.rope(heads("q"), cos, sin)
        lw.rope(heads("k"), cos, sin, out=keys[:, :, new])  # straight into the cache
        values[:, :, new] = heads("v")

        weights = lw.softmax(queries @ keys.swapaxes(-1, -2), scale=self.dim**-0.5, causal=True)
        mixed = (weights @ values).transpose(2, 0, 1, 3).reshape(len(x), -1)
        return self.linear(mixed, f"layers.{layer}.self_attn.o_proj")

    def mlp(self, x: Array, layer: int) -> Array:
        gate, up = (self.linear(x, f"layers.{layer}.mlp.{name}_proj") for name in ("gate", "up"))
        silu = gate * (1 + np.tanh(gate / 2)) / 2
        return self.linear(silu * up, f"layers.{layer}.mlp.down_proj")

    def next_token(self, tokens: list[int]) -> int:
        """Reads the tokens that follow those already seen."""
        x = self.weights["embed_tokens"][tokens]
        stream = np.zeros_like(x)

        def add_and_norm(x: Array, name: str) -> Array:
            return lw.add_rms_norm(x, stream, self.weights[name], eps=self.eps, sum_out=stream)[0]

        for i in range(self.layers):
            x = self.attention(add_and_norm(x, f"layers.{i}.input_layernorm"), i)
            x = self.mlp(add_and_norm(x, f"layers.{i}.post_attention_layernorm"), i)
        self.seen += len(tokens)
        head = "lm_head" if "lm_head" in self.weights else "embed_tokens"
        return int(self.linear(add_and_norm(x, "norm")[-1], head).argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=TOKENS, help="how many to generate")
    parser.add_argument("--expect", help="fail unless this is the continuation")
    arguments = parser.parse_args()
    expected = arguments.expect if sys.argv[1:] else CONTINUATION

    folder = Path(arguments.model)
    if not folder.is_dir():
        needed = ["config.json", "tokenizer.json", "model.safetensors"]
        folder = Path(snapshot_download(arguments.model, allow_patterns=needed))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")

    model = Llama(folder, context=len(prompt) + arguments.tokens)
    written: list[int] = []
    for _ in range(arguments.tokens):
        written.append(model.next_token(written[-1:] or prompt))
    continuation = tokenizer.decode(written)
    print(arguments.prompt + continuation)
    if expected is not None and continuation != expected:
        sys.exit(f"expected the continuation {expected!r}")


if __name__ == "__main__":
    main()
