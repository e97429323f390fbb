"""Builders for the cases of each family. A case's name is made from its data."""

from typing import Any

from ..case import Case, Layout, Rotation, dense

Shape = tuple[int, ...]


def _case(
    op: str,
    label: str,
    inputs: dict[str, Layout],
    outputs: tuple[Layout | str, ...],
    axes: Shape,
    options: dict[str, Any],
) -> Case:
    x, out = inputs["x"], outputs[0]
    words = ["add_" + op if "residual" in inputs else op, "x".join(map(str, x.shape)), x.dtype]
    if isinstance(out, Layout) and out.dtype != x.dtype:
        words[-1] += ">" + out.dtype
    if axes != (len(x.shape) - 1,) and op != "group_norm":
        words.append("axis " + ",".join(map(str, axes)))
    if any(isinstance(output, str) for output in outputs):
        words.append("in place")
    return Case(" ".join([*words, label]).strip(), op, inputs, outputs, axes, options)


def _along(x: Layout, axes: Shape) -> Shape:
    return tuple(n if a in axes else 1 for a, n in enumerate(x.shape))


def _across(x: Layout, axes: Shape) -> Shape:
    return tuple(1 if a in axes else n for a, n in enumerate(x.shape))


def softmax(
    x: Layout,
    label: str = "",
    *,
    op: str = "softmax",
    axis: int = -1,
    dtype: str | None = None,
    in_place: bool = False,
    mask: Layout | None = None,
    sink: Layout | None = None,
    **options: Any,
) -> Case:
    axes = (axis % len(x.shape),)
    inputs = {name: a for name, a in {"x": x, "mask": mask, "sink": sink}.items() if a}
    out = "x" if in_place else x.like(dtype or x.dtype)
    return _case(op, label, inputs, (out,), axes, options)


def statistic(op: str, x: Layout, label: str = "", *, axis: int = -1, **options: Any) -> Case:
    axes = (axis % len(x.shape),)
    out = x.like("f64" if x.dtype == "f64" or op == "welford" else "f32", _across(x, axes))
    return _case(op, label, {"x": x}, (out,) * (1 if op == "logsumexp" else 2), axes, options)


def norm(
    op: str,
    x: Layout,
    label: str = "",
    *,
    axis: int = -1,
    dtype: str | None = None,
    in_place: bool = False,
    weight_dtype: str | None = None,
    weight: Layout | None = None,
    bias: Layout | None = None,
    residual: bool = False,
    stats: bool = False,
    **options: Any,
) -> Case:
    """A norm with a weight and, unless it is RMSNorm, a bias."""
    axes = tuple(range(1, len(x.shape))) if op == "group_norm" else (axis % len(x.shape),)
    shape = _along(x, axes[:1])
    # Any other weights, applied in place over and over, would drive x to subnormals.
    fill = "signs" if in_place and not residual else "normal 1 0.1"
    inputs = {"x": x, "weight": weight or dense(shape, weight_dtype or x.dtype, fill)}
    if op != "rms_norm":
        inputs["bias"] = bias or dense(shape, weight_dtype or x.dtype, "normal 0 0.1")
    if stats:
        inputs["stats"] = dense((*x.shape[:-1], 8), x.dtype)
    out = x.like(dtype or x.dtype)
    outputs: tuple[Layout | str, ...] = ("x" if in_place else out,)
    if residual:
        inputs["residual"] = x.like(x.dtype)
        outputs = (out, "residual" if in_place else x.like(x.dtype))
    options["eps"] = 1e-6 if op == "rms_norm" else 1e-5
    return _case(op, label, inputs, outputs, axes, options)


def rope(
    x: Layout,
    label: str = "",
    *,
    tokens: int = 2,
    pairing: str = "half",
    rotation: Rotation | None = None,
    tables: Layout | None = None,
    table_dtype: str | None = None,
    per_pair: bool = False,
    positions: int = 0,
    dense_matrix: bool = False,
    normed: bool = False,
    in_place: bool = False,
) -> Case:
    """RoPE with tables that vary along the axis `tokens`, or that have `positions` rows."""
    last = len(x.shape) - 1
    rotation = rotation or Rotation((x.shape[-1],), pairing, pairing)
    width = rotation.length // 2 if per_pair else rotation.length
    rows = (positions,) if positions else _along(x, (tokens,))[:-1]
    tables = tables or dense((*rows, width), table_dtype or x.dtype)
    inputs = {"x": x, "cos": tables.filled("cos"), "sin": tables.filled("sin")}
    options: dict[str, Any] = {"rotation": rotation, "per_pair": per_pair}
    if positions:
        inputs["positions"] = dense(_along(x, (0, tokens)), "i64", f"below {positions}")
    if dense_matrix:
        inputs["matrix"] = dense((width, width), x.dtype, f"normal 0 {width**-0.5}")
    if normed:
        inputs["weight"] = dense(_along(x, (last,)), x.dtype, "normal 1 0.1")
        options["eps"] = 1e-6
    out = "x" if in_place else x.like(x.dtype)
    return _case("rms_norm_rope" if normed else "rope", label, inputs, (out,), (last,), options)


def rope_tables(count: int, sections: Shape, dtype: str, pairing: str, label: str) -> Case:
    positions = dense((count, len(sections)), "i64", "below 512")
    table = dense((count, sum(sections)), dtype)
    options = {"sections": sections, "rotation": Rotation((sum(sections),), pairing, pairing)}
    return _case("rope_tables", label, {"x": positions}, (table, table), (1,), options)


def heads_first(shape: Shape, dtype: str) -> Layout:
    """[B, H, S, D] as a view of [B, S, H, D], the way attention layers pass it."""
    batch, heads, tokens, dim = shape
    return dense((batch, tokens, heads, dim), dtype).transpose(0, 2, 1, 3)


def channels_last(shape: Shape, dtype: str) -> Layout:
    batch, channels, height, width = shape
    return dense((batch, height, width, channels), dtype).transpose(0, 3, 1, 2)
