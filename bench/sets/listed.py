"""The fixed cases: the reference sets, everyday shapes, and each fused form."""

from collections.abc import Iterator

from ..case import Case, Rotation, dense
from .build import channels_last, heads_first, norm, rope, rope_tables, softmax, statistic

MAIN_TYPES = ("f32", "f16", "bf16")


def long_row_softmax() -> Iterator[Case]:
    shapes = [(8, 16, 1024, 1024), *((16, 16, 1024, n) for n in (1024, 2048, 4096))]
    lengths = (8192, 8193, 16384, 16385, 32768, 32769, 65535, 65536, 131072, 131073)
    for shape in shapes + [(4, 4, 512, n) for n in lengths]:
        yield softmax(dense(shape, "f16"))


def channel_softmax() -> Iterator[Case]:
    shapes = (1, 370, 13, 13), (1, 1000, 1, 1), (4, 2, 157, 283), (79, 4090, 1, 1), (6132, 21, 1, 1)
    for shape in shapes:
        yield softmax(dense(shape, "f32"), axis=1)


def matrix_rope() -> Iterator[Case]:
    for label, rotation in {
        "half": Rotation((128,), as_matrix=True),
        "interleaved": Rotation((128,), "interleaved", "interleaved", as_matrix=True),
        "44/44/40": Rotation((44, 44, 40), as_matrix=True),
    }.items():
        yield rope(dense((1, 24, 28799, 128), "bf16"), f"matrix {label}", rotation=rotation)


def long_row_layer_norm() -> Iterator[Case]:
    for shape in (64, 262144), (4, 4194304), (1, 16777217):
        for t in ("f16", "bf16", "f32"):
            yield norm("layer_norm", dense(shape, t))


REFERENCE_SETS = (long_row_softmax, channel_softmax, matrix_rope, long_row_layer_norm)


def reference() -> Iterator[Case]:
    for cases in REFERENCE_SETS:
        yield from cases()


def _everyday_softmax(t: str) -> Iterator[Case]:
    for shape in (12, 512, 512), (32, 1, 4097):
        yield softmax(dense(shape, t))
        yield softmax(dense(shape, t), "masked", mask=dense((1, *shape[1:]), t, "keep 0.8"))
        yield softmax(dense(shape, t), "causal", causal=True)
    for rows in (1, 151936), (64, 50257), (4096, 8), (4096, 64), (4096, 128), (1, 2**24):
        yield softmax(dense(rows, t))
    yield softmax(dense((2, 19, 256, 512), t), axis=1)
    yield softmax(dense((2048, 2048), t), axis=0)


def _everyday_norms(t: str) -> Iterator[Case]:
    for shape in (1, 4096), (128, 768), (4096, 3072), (12288, 128), (262144, 16):
        yield norm("layer_norm", dense(shape, t))
        yield norm("rms_norm", dense(shape, t))
    yield norm("layer_norm", dense((8, 96, 56, 56), t), axis=1)
    yield norm("group_norm", dense((1, 320, 64, 64), t), groups=32)
    yield norm("group_norm", channels_last((1, 320, 64, 64), t), "channels last", groups=32)
    yield norm("rms_norm", dense((512, 4096), t), residual=True)
    scale = dense((2, 1, 1152), t, "normal 0 0.1")
    x = dense((2, 1024, 1152), t)
    yield norm("layer_norm", x, "adaptive", weight=scale, bias=scale, weight_offset=1.0)


def _everyday_rope(t: str) -> Iterator[Case]:
    yield rope(dense((1, 32, 1, 128), t), "decode")
    yield rope(heads_first((1, 32, 512, 128), t), "transposed")
    x = dense((1, 4608, 24, 128), t)
    yield rope(x, "interleaved, f32 tables", tokens=1, pairing="interleaved", table_dtype="f32")
    for dim in 64, 80, 96, 192, 256:
        yield rope(dense((1, 16, 512, dim), t))
    yield rope(dense((1, 32, 512, 128), t), "first 64", rotation=Rotation((64,)))
    yield rope(dense((4, 32, 64, 128), t), "positions", positions=4096, per_pair=True)


def everyday() -> Iterator[Case]:
    for family in _everyday_softmax, _everyday_norms, _everyday_rope:
        for t in MAIN_TYPES:
            yield from family(t)
    yield softmax(dense((12, 512, 512), "f64"))
    yield softmax(dense((4096, 8), "f64"))
    yield norm("layer_norm", dense((128, 768), "f64"))
    yield norm("rms_norm", dense((4096, 3072), "f64"))
    yield rope(heads_first((1, 32, 512, 128), "f64"), "transposed")


def _softmax_forms() -> Iterator[Case]:
    f32, bf16 = dense((12, 512, 512), "f32"), dense((12, 512, 512), "bf16")
    yield softmax(f32, "scale", scale=0.125)
    yield softmax(f32, "softcap", scale=8.0, softcap=30.0)
    yield softmax(bf16, "softcap, causal", scale=8.0, softcap=50.0, causal=True)
    yield softmax(f32, "boolean mask", mask=dense((1, 512, 512), "bool", "keep 0.8"))
    yield softmax(bf16, "scale, padding", scale=0.125, mask=dense((1, 1, 512), "bf16", "keep 0.8"))
    keep = dense((1, 512, 512), "bool", "keep 0.8")
    yield softmax(bf16, "masked rows zero", mask=keep, masked_rows="zero")
    yield softmax(f32, "scale, causal", scale=0.125, causal=True)
    yield softmax(bf16, "gpt-oss sink", sink=dense((12, 1, 1), "bf16"))
    yield softmax(dense((4096, 128), "bf16"), "router", dtype="f32")
    yield softmax(dense((64, 50257), "f32"), op="log_softmax")
    yield softmax(dense((64, 50257), "bf16"), op="log_softmax", dtype="f32")
    yield softmax(dense((2, 19, 256, 512), "f32"), op="log_softmax", axis=1)
    yield statistic("logsumexp", dense((64, 50257), "f32"))
    yield statistic("logsumexp", dense((2048, 2048), "bf16"), axis=0)


def _norm_forms() -> Iterator[Case]:
    f32, bf16 = dense((512, 4096), "f32"), dense((512, 4096), "bf16")
    yield statistic("mean_var", f32)
    yield statistic("mean_var", dense((2048, 2048), "f16"), axis=0)
    yield statistic("welford", dense((16, 262144), "f32"), "4 chunks", chunks=4)
    yield statistic("mean_var", dense((1, 2**20), "f16"), "by 2048 lanes", lanes=2048)
    yield norm("layer_norm", f32, "given stats", stats=True)
    yield norm("layer_norm", f32, "return stats", return_stats=True)
    yield norm("layer_norm", f32, residual=True)
    yield norm("layer_norm", bf16, residual=True)
    yield norm("rms_norm", bf16, residual=True, in_place=True)
    yield norm("rms_norm", bf16, "f32 weight", weight_dtype="f32")
    yield norm("group_norm", dense((2, 640, 32, 32), "f16"), groups=32)
    yield norm("group_norm", channels_last((1, 128, 256, 256), "bf16"), "channels last", groups=32)
    yield norm("rms_norm", heads_first((1, 8, 1024, 256), "bf16"), "Gemma 3", weight_offset=1.0)
    yield norm("rms_norm", dense((2048, 576), "bf16").columns(0, 512), "DeepSeek")
    yield norm("rms_norm", dense((512, 15360), "bf16").columns(5120, 10240), "Wan")
    yield norm("layer_norm", dense((1, 192, 28, 28), "f32"), "ConvNeXt", axis=1)
    for label, shape, table in (
        ("Flux, per batch", (2, 512, 3072), dense((2, 1, 6 * 3072), "bf16", "normal 0 0.1")),
        ("Wan, per token", (1, 256, 5120), dense((1, 256, 6 * 5120), "f32", "normal 0 0.1")),
    ):
        shift, scale = table.columns(0, shape[2]), table.columns(shape[2], 2 * shape[2])
        x = dense(shape, "bf16")
        yield norm("layer_norm", x, label, weight=scale, bias=shift, weight_offset=1.0)


def _rope_forms() -> Iterator[Case]:
    t = "bf16"
    yield rope(heads_first((1, 8, 1024, 128), t), "Llama keys")

    qkv = dense((1024, 48, 80), t)
    yield rope(qkv.narrow(1, 0, 16), "Qwen2-VL vision", tokens=0, table_dtype="f32")

    x = heads_first((1, 16, 512, 3 * 128), "f16").columns(0, 128)
    yield rope(x, "GPT-NeoX", rotation=Rotation((32,)))

    x, tables = dense((1, 512, 16, 256), "f16"), dense((1, 512, 1, 64), "f16").columns(0, 32)
    rotation = Rotation((64,), "interleaved", "interleaved")
    yield rope(x, "GPT-J", rotation=rotation, tables=tables, per_pair=True)

    rotation = Rotation((64,), "interleaved", "half", start=128)
    yield rope(heads_first((1, 32, 512, 192), t), "DeepSeek-V3", rotation=rotation)

    tables = dense((1, 1, 32, 512), t).transpose(0, 1, 3, 2)
    yield rope(heads_first((1, 64, 512, 64), t), "gpt-oss", tables=tables, per_pair=True)

    x = dense((1, 1024, 24, 128), t)
    yield rope(x, "Flux", tokens=1, pairing="interleaved", table_dtype="f32")

    x, tables = dense((1, 1024, 40, 128), t), dense((1, 1024, 1, 128), "f32").columns(0, 128, 2)
    yield rope(x, "Wan", pairing="interleaved", tables=tables, per_pair=True)

    yield rope(dense((64, 32, 1, 128), t), "positions, batched decode", positions=8192)
    yield rope(dense((1, 16, 512, 128), "f32"), "blocks", rotation=Rotation((44, 44, 40)))
    for dtype in "f32", "bf16":
        yield rope(heads_first((1, 32, 512, 128), dtype), "Qwen3", normed=True)
        yield rope(dense((1, 8, 512, 128), dtype), "dense matrix", dense_matrix=True)
    yield rope_tables(4096, (128,), "f32", "half", "dim 128")
    yield rope_tables(4608, (16, 56, 56), "f32", "interleaved", "16/56/56")


def forms() -> Iterator[Case]:
    for family in _softmax_forms, _norm_forms, _rope_forms:
        yield from family()
