"""The cases: an operator, the shape and type of x, and options."""

import dataclasses
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

LARGE = 2**27  # elements: several times the size of L2
GROUP_COUNT = 32  # of GroupNorm
RANDOM_CASE_COUNT = 20

LOSS = "composed_cross_entropy"
SAMPLING = "composed_top_p"
LLAMA = "llama_training_step"


@dataclass(frozen=True)
class Case:
    group: str
    op: str
    shape: tuple[int, ...]  # for RoPE: batch, heads, tokens, head size
    dtype: str = "bf16"
    axis: int = -1
    layout: str = "contiguous"  # or channels_last, token_major, sliced
    form: str | None = None  # causal, softcap, mask or adaptive
    weight_dtype: str | None = None  # by default dtype
    rotation: str = "half"  # or interleaved, blocks, partial, dense_bf16, dense_f32
    positions: bool = False
    backward: bool = False  # the backward pass alone; for the loss, forward and backward

    @property
    def name(self) -> str:
        words = [self.op, "x".join(map(str, self.shape)), self.dtype]
        for field in dataclasses.fields(self)[4:]:
            value = getattr(self, field.name)
            if value == field.default:
                continue
            if field.name in ("axis", "weight_dtype"):
                value = f"{field.name}={value}"
            words.append(field.name if value is True else value)
        return " ".join(words)

    @property
    def rotary_dim(self) -> int:
        return self.shape[-1] // 2 if self.rotation == "partial" else self.shape[-1]

    @property
    def blocks(self) -> tuple[int, ...]:
        """The widths that each pair within themselves: 44, 44 and 40 for a head size of 128."""
        if self.rotation != "blocks":
            return (self.rotary_dim,)
        width = self.rotary_dim // 6 * 2 + 2
        return width, width, self.rotary_dim - 2 * width


def shrink_case(case: Case) -> Case:
    """The same operator and options on a tiny x, for a dry run."""
    shape = [min(size, 5) for size in case.shape]
    if case.op == "group_norm":
        shape[1] = 2 * GROUP_COUNT
    elif case.form == "causal":
        shape[-2:] = 64, 64
    else:
        shape[case.axis] = min(case.shape[case.axis], 64)
    return dataclasses.replace(case, shape=tuple(shape))


def _list_contiguous_rows() -> Iterator[Case]:
    forward = partial(Case, "rows")
    for length in 128, 256, 1024, 4096, 8192, 16384, 32768, 131072, 262144:
        yield forward("softmax", (LARGE // length, length))
    for length in 128, 768, 2048, 4096, 7168, 16384, 65536, 262144:
        yield forward("rms_norm", (LARGE // length, length))
    for length in 384, 1024, 4096:
        yield forward("layer_norm", (LARGE // length, length))
    for op, length in ("softmax", 1024), ("softmax", 32768), ("layer_norm", 1024):
        yield forward(op, (LARGE // 2 // length, length), "f32")
    yield forward("log_softmax", (1024, 128256))
    yield forward("logsumexp", (1024, 128256))
    for op in "rms_norm", "layer_norm":
        yield forward(op, (32768, 4096), weight_dtype="f32")

    backward = partial(Case, "rows_backward", backward=True)
    for op, lengths in {
        "softmax": (128, 1024, 8192, 32768, 262144),
        "log_softmax": (131072,),
        "rms_norm": (128, 1024, 4096, 8192, 16384, 65536, 262144),
        "layer_norm": (768, 4096, 32768),
    }.items():
        for length in lengths:
            yield backward(op, (LARGE // 2 // length, length))
    yield backward("rms_norm", (16384, 4096), weight_dtype="f32")
    yield backward("layer_norm", (65536, 1024), "f32")


def _list_rope() -> Iterator[Case]:
    yield Case("matrix_rope", "rope", (1, 24, 28799, 128), rotation="dense_bf16")
    for head_size in 64, 128, 256:
        shape = (1, 32, LARGE // 64 // head_size, head_size)
        for rotation in "dense_bf16", "dense_f32":
            for backward in False, True:
                yield Case("matrix_rope", "rope", shape, rotation=rotation, backward=backward)

    for rotation in "half", "interleaved", "blocks", "partial":
        yield Case("rope", "rope", (1, 24, 28799, 128), rotation=rotation)
    token_major = partial(Case, "rope", layout="token_major")
    yield token_major("rope", (4, 32, 8192, 128))
    yield token_major("rms_norm_rope", (4, 32, 8192, 128))
    for rotation in "half", "blocks", "partial":
        yield token_major("rope", (4, 32, 4096, 128), rotation=rotation, backward=True)


def _list_irregular() -> Iterator[Case]:
    for length in 8, 21, 77, 197, 1500, 50257:
        yield Case("odd", "softmax", (LARGE // length, length))
    for shape in (8192, 8193), (8192, 32769), (2048, 65535), (2048, 131073):
        yield Case("odd", "softmax", shape, "f16")
    yield Case("odd", "layer_norm", (LARGE // 96, 96))

    for shape in (64, 262144), (4, 4194304), (1, 16777217):
        yield Case("huge", "layer_norm", shape)

    yield Case("strided", "softmax", (16, 19, 512, 512), "f32", axis=1)
    yield Case("strided", "softmax", (8192, 16384), axis=0)
    yield Case("strided", "layer_norm", (256, 96, 56, 56), axis=1)

    group_norm = partial(Case, "group_norm", "group_norm")
    yield group_norm((64, 320, 64, 64))
    yield group_norm((64, 320, 64, 64), layout="channels_last")
    yield group_norm((1, 128, 1024, 1024), layout="channels_last")
    yield group_norm((32, 320, 64, 64), backward=True)

    for form in "causal", "softcap", "mask":
        yield Case("fused", "softmax", (32, 2048, 2048), form=form)
    yield Case("fused", "add_rms_norm", (16384, 4096))
    yield Case("fused", "add_rms_norm", (16384, 4096), backward=True)
    yield Case("fused", "add_layer_norm", (16384, 4096))
    yield Case("fused", "layer_norm", (8, 4096, 3072), form="adaptive")


def _list_small() -> Iterator[Case]:
    decode = partial(Case, "decode")
    yield decode("rms_norm", (1, 4096))
    for op in "rms_norm", "layer_norm", "add_rms_norm", "add_layer_norm", "mean_var":
        yield decode(op, (32, 4096))
    yield decode("group_norm", (1, 320, 8, 8))
    yield decode("softmax", (32, 1024))
    for op in "softmax", "log_softmax", "logsumexp":
        yield decode(op, (1, 151936), "f32")
    yield decode("softmax", (64, 151936), "f32")
    heads = partial(decode, shape=(64, 32, 1, 128), layout="token_major")
    yield heads("rope")
    yield heads("rope", positions=True)
    yield heads("rope", rotation="dense_bf16")
    yield heads("rms_norm_rope", positions=True)
    yield decode("rope_tables", (64, 128))

    medium = partial(Case, "medium")
    for row_count in 512, 4096:
        yield medium("rms_norm", (row_count, 4096))
    yield medium("layer_norm", (1576, 768))
    yield medium("softmax", (4096, 128))
    yield medium("rope", (1, 32, 512, 128), layout="token_major")
    for shape in (1, 370, 13, 13), (4, 2, 157, 283), (79, 4090, 1, 1), (6132, 21, 1, 1):
        yield medium("softmax", shape, "f32", axis=1)


def _list_compositions() -> Iterator[Case]:
    yield Case("loss", LOSS, (4096, 128256))
    yield Case("loss", LOSS, (4096, 128256), backward=True)
    yield Case("loss", LOSS, (8192, 50257), backward=True)
    for row_count in 1, 64:
        yield Case("sampling", SAMPLING, (row_count, 151936), "f32")
    yield Case("model", LLAMA, (8, 2048, 1024))  # batch, tokens, hidden size


def _make_random_case(rng: random.Random) -> Case:
    def draw_size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def add_batch(*shape: int) -> tuple[int, ...]:
        return (max(1, element_count // math.prod(shape)), *shape)

    element_count = draw_size(2**20, LARGE // 2)
    op = rng.choice(
        ["softmax", "log_softmax", "rms_norm", "layer_norm", "add_rms_norm", "group_norm", "rope"]
    )
    dtype = rng.choice(["bf16", "bf16", "f16", "f32"])
    make = partial(Case, "random", op, dtype=dtype, backward=rng.random() < 0.25)
    if op == "rope":
        head_size = rng.choice([64, 80, 96, 128, 192, 256])
        return make(
            add_batch(draw_size(2, 48), draw_size(16, 4096), head_size),
            layout=rng.choice(["contiguous", "token_major"]),
            rotation=rng.choice(["half", "interleaved", "blocks", "partial", "dense_bf16"]),
        )
    if op == "group_norm":
        shape = add_batch(GROUP_COUNT * draw_size(1, 20), draw_size(7, 128), draw_size(7, 128))
        return make(shape, layout=rng.choice(["contiguous", "channels_last"]))
    if "norm" in op and dtype != "f32" and rng.random() < 0.25:
        make = partial(make, weight_dtype="f32")
    if rng.random() < 0.25:
        return make(add_batch(draw_size(8, 2048), draw_size(8, 4096)), axis=1)
    if op == "softmax" and rng.random() < 0.5:
        length = draw_size(64, 4096)
        return make(add_batch(length, length), form=rng.choice(["causal", "softcap", "mask"]))
    length = draw_size(8, 32768) * rng.choice([1, 8])
    return make(add_batch(length), layout=rng.choice(["contiguous"] * 3 + ["sliced"]))


def list_cases(seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [
        *_list_contiguous_rows(),
        *_list_rope(),
        *_list_irregular(),
        *_list_small(),
        *(_make_random_case(rng) for _ in range(RANDOM_CASE_COUNT)),
        *_list_compositions(),
    ]
