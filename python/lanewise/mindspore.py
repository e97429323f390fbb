"""Lanewise's operators on MindSpore's CPU tensors, with gradients, eager and under `ms.jit`.

The parameters are those of the functions of the same names in `lanewise`, less `dtype`, `out` and
Welford states. lanewise_mindspore.h describes the entries that they call.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import lanewise as lw
import mindspore as ms  # type: ignore[import-not-found, import-untyped, unused-ignore]
from mindspore import Tensor, ops

__all__ = ["layer_norm", "log_softmax", "rms_norm", "rope", "softmax"]

_Axis: TypeAlias = int | tuple[int, ...] | list[int] | None
_Spec: TypeAlias = tuple[tuple[int, ...], Any]  # a tensor's shape and type

_LIBRARY = Path(lw.__file__).with_name("liblanewise.so")
_ABSENT = Tensor(0, ms.int8)
_MAX_SETTINGS = 64
_PAIRINGS = ("half", "interleaved")

# In a graph, such a function runs once, in Python, when the graph is compiled.
_constexpr: Callable[[Callable[..., Any]], Callable[..., Any]] = ms.constexpr

# ---- Arguments -----------------------------------------------------------------------------------


_FLOATS = dict.fromkeys((ms.float16, ms.bfloat16, ms.float32, ms.float64), np.float32)
_TYPES: dict[str, dict[Any, Any]] = {
    "mask": {**_FLOATS, ms.bool_: np.bool_},
    "positions": {**_FLOATS, ms.int32: np.int32, ms.int64: np.int64},
}


def _stand_in(operator: str, name: str, spec: _Spec, size_for: Callable[[int], int]) -> Any:
    """A NumPy array for a tensor. The axes that RoPE turns keep their sizes, which matter."""
    shape, dtype = spec
    numpy_type = _TYPES.get(name, _FLOATS).get(dtype)
    if numpy_type is None:
        raise TypeError(f"{name}: type {dtype} is not supported; cast it")
    sizes = list(shape if name == "rotation" else map(size_for, shape))
    if operator == "rope" and name != "positions":
        sizes[-1:] = shape[-1:]
    return np.broadcast_to(np.zeros((), numpy_type), sizes)


@functools.lru_cache(maxsize=1024)
def _rehearse(operator: str, specs: tuple[tuple[str, _Spec], ...], **options: Any) -> None:
    """Raises what the operator would, as MindSpore shows only the status of a failed entry.

    It runs on small arrays, whose sizes are equal wherever the real ones are.
    """
    if ms.get_context("device_target") != "CPU":
        raise NotImplementedError("x: expected MindSpore's device to be the CPU")

    def run(size_for: Callable[[int], int]) -> None:
        arrays = {name: _stand_in(operator, name, spec, size_for) for name, spec in specs}
        getattr(lw, operator)(**arrays, **options)

    try:
        run(sorted({0, 1}.union(*(shape for _, (shape, _) in specs))).index)
    except ValueError:
        pass
    else:
        return
    run(int)  # fails before any work, with the real sizes in its message


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _check_no_underflow(name: str, value: Any) -> None:
    """For a graph, whose compiler rounds a float to f32 before any code here sees it."""
    if isinstance(value, float) and abs(value) < np.finfo(np.float32).smallest_normal:
        raise ValueError(
            f"{name}: is {value} after ms.jit has rounded it to float32; pass the integer 0 for "
            "zero, or a decimal.Decimal, which keeps its value"
        )


@_constexpr
def _check_constants(operator: str, specs: Any, options: Any, underflow_probe: float) -> None:
    for name, value in options:
        if underflow_probe == 0 and name in ("eps", "scale", "softcap"):
            _check_no_underflow(name, value)
    _rehearse(operator, specs, **{name: _hashable(value) for name, value in options})


def _check(operator: str, tensors: Any, options: Any) -> None:
    """Both hold pairs of a name and a value."""
    specs: Any = ()
    for name, tensor in tensors:
        if isinstance(tensor, Tensor):
            specs += ((name, (tensor.shape, tensor.dtype)),)
        elif tensor is not None and name in ("weight", "bias"):
            raise TypeError(f"{name}: expected a MindSpore tensor; axes go in axis=")
        elif tensor is not None or name in ("x", "cos", "sin"):
            raise TypeError(f"{name}: expected a MindSpore tensor")
    for name, value in options:
        if isinstance(value, Tensor):  # whose gradient would be lost
            raise TypeError(f"{name}: expected a constant, not a tensor")
    if not ops.isconstant(specs):
        raise ValueError("x: ops.Custom needs static shapes; let ms.jit compile for each shape")
    _check_constants(operator, specs, options, 1e-60)


@_constexpr
def _settings(numbers: tuple[float, ...], axis: _Axis, rank: int) -> Tensor:
    axes = range(rank) if axis is None or rank == 0 else np.ravel(axis)
    return Tensor(np.array([*numbers, *axes], np.float64))


def _given(tensor: Tensor | None) -> Tensor:
    return _ABSENT if tensor is None else tensor


def _is_learnt(tensor: Tensor) -> bool:
    """Eager MindSpore computes all that a bprop returns. A graph drops what is not used."""
    return tensor.dtype not in (ms.int8, ms.bool_) and getattr(tensor, "_requires_grad", True)


def _entry(name: str, like: tuple[int | None, ...], bprop: Any = None) -> Any:
    """Each output has the shape and type of the input that `like` numbers, or is left out."""

    def infer(absent: Any) -> Callable[..., Any]:
        def outputs(*inputs: Any) -> Any:
            chosen = tuple(absent if i is None else inputs[i] for i in like)
            return chosen if len(chosen) > 1 else chosen[0]

        return outputs

    entry = ops.Custom(f"{_LIBRARY}:lw_mindspore_{name}", infer([1]), infer(ms.int8), "aot", bprop)
    # MindSpore caches what it infers by an operator's attributes.
    return entry.add_prim_attr("outputs_like", str(like))


# ---- Softmax -------------------------------------------------------------------------------------


def _softmax_entry(name: str) -> Any:
    backward = _entry(f"{name}_backward", (2, None, 5))
    backward_with_mask = _entry(f"{name}_backward", (2, 4, 5))

    def bprop(
        x: Tensor, settings: Tensor, mask: Tensor, sink: Tensor, out: Tensor, gradient: Tensor
    ) -> Any:
        x_gradient, _, sink_gradient = backward(gradient, out, x, settings, mask, sink)
        mask_gradient = ops.zeros_like(mask)
        if _is_learnt(mask):
            mask_gradient = backward_with_mask(gradient, out, x, settings, mask, sink)[1]
        return x_gradient, ops.zeros_like(settings), mask_gradient, sink_gradient

    return _entry(name, (0,), bprop)


_SOFTMAX, _LOG_SOFTMAX = _softmax_entry("softmax"), _softmax_entry("log_softmax")


def _softmax_inputs(
    x: Tensor,
    axis: _Axis,
    scale: float,
    softcap: float | None,
    mask: Tensor | None,
    causal: bool,
    sink: Tensor | None,
    masked_rows: str,
) -> Any:
    options = ("axis", axis), ("scale", scale), ("softcap", softcap), ("causal", causal)
    _check(
        "softmax",
        (("x", x), ("mask", mask), ("sink", sink)),
        (*options, ("masked_rows", masked_rows)),
    )
    numbers = scale, 0.0 if softcap is None else softcap, causal, masked_rows == "zero"
    return x, _settings(numbers, axis, x.ndim), _given(mask), _given(sink)


def softmax(
    x: Tensor,
    axis: _Axis = -1,
    *,
    scale: float = 1.0,
    softcap: float | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    sink: Tensor | None = None,
    masked_rows: str = "nan",
) -> Tensor:
    """Probabilities along `axis`, as `lanewise.softmax`."""
    return _SOFTMAX(*_softmax_inputs(x, axis, scale, softcap, mask, causal, sink, masked_rows))


def log_softmax(
    x: Tensor,
    axis: _Axis = -1,
    *,
    scale: float = 1.0,
    softcap: float | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    sink: Tensor | None = None,
    masked_rows: str = "nan",
) -> Tensor:
    """Their logarithms, as `lanewise.log_softmax`."""
    return _LOG_SOFTMAX(*_softmax_inputs(x, axis, scale, softcap, mask, causal, sink, masked_rows))


# ---- Norms ---------------------------------------------------------------------------------------


def _norm_entry(name: str) -> Any:
    backward = _entry(f"{name}_backward", (1, 3, 4))

    def bprop(
        x: Tensor, settings: Tensor, weight: Tensor, bias: Tensor, out: Tensor, gradient: Tensor
    ) -> Any:
        x_gradient, weight_gradient, bias_gradient = backward(gradient, x, settings, weight, bias)
        return x_gradient, ops.zeros_like(settings), weight_gradient, bias_gradient

    return _entry(name, (0,), bprop)


_LAYER_NORM, _RMS_NORM = _norm_entry("layer_norm"), _norm_entry("rms_norm")


def _norm_inputs(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: _Axis,
    eps: float,
    weight_offset: float,
) -> Any:
    options = ("axis", axis), ("eps", eps), ("weight_offset", weight_offset)
    _check("layer_norm", (("x", x), ("weight", weight), ("bias", bias)), options)
    return x, _settings((eps, weight_offset), axis, x.ndim), _given(weight), _given(bias)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: _Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
) -> Tensor:
    """Centre and scale x along `axis`, as `lanewise.layer_norm`."""
    return _LAYER_NORM(*_norm_inputs(x, weight, bias, axis, eps, weight_offset))


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    axis: _Axis = -1,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
) -> Tensor:
    """Scale x by its root mean square along `axis`, as `lanewise.rms_norm`."""
    return _RMS_NORM(*_norm_inputs(x, weight, None, axis, eps, weight_offset))


# ---- Rotary position embedding -------------------------------------------------------------------


@_constexpr
def _rope_constants(rotation: Any, per_pair: bool) -> tuple[Tensor, Tensor]:
    """The settings, and the matrix of a Rotation that was made from one."""
    settings, matrix = [per_pair, 0, -1, 0, -1], _ABSENT
    if isinstance(rotation, str):
        settings[1] = _PAIRINGS.index(rotation)
    elif rotation.pairing is None:
        matrix = Tensor(rotation.matrix)
    elif len(settings) + len(rotation.blocks or ()) > _MAX_SETTINGS:
        raise ValueError(f"rotation: expected at most {_MAX_SETTINGS - len(settings)} blocks")
    else:
        pairings = map(_PAIRINGS.index, (rotation.pairing, rotation.output))
        settings[1:] = [*pairings, rotation.start, rotation.length, *(rotation.blocks or ())]
    return Tensor(np.array(settings, np.float64)), matrix


def _sum_to(terms: Tensor, shape: tuple[int, ...]) -> Tensor:
    for axis in range(len(shape)):
        if shape[axis] == 1:
            terms = terms.sum(axis, keepdims=True)
    return terms


def _table_gradient(terms: Tensor, table: Tensor, positions: Tensor, entries: Tensor) -> Tensor:
    """Sums the terms of each element into the entry of the table that it read."""
    width = table.shape[-1]
    by_element = ops.swapaxes(terms, 0, -1)
    terms = ops.swapaxes(ops.unsorted_segment_sum(by_element, entries, width + 1)[1:], 0, -1)
    if positions.dtype == ms.int8:
        return _sum_to(terms, table.shape)
    terms = _sum_to(terms, positions.shape).reshape(-1, width)
    return ops.unsorted_segment_sum(terms, positions.reshape(-1), table.shape[0])


def _table_gradients(
    gradient: Tensor,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    settings: Tensor,
    positions: Tensor,
    matrix: Tensor,
) -> Any:
    """The operator is linear in each table, so tables of ones and zeros show what they multiply."""
    width = cos.shape[-1]
    counting = ops.arange(1, width + 1).astype(x.dtype).reshape((1,) * (x.ndim - 1) + (width,))
    ones, zeros = ops.ones_like(counting), ops.zeros_like(counting)
    straight = gradient * _ROPE(x, ones, zeros, settings, _ABSENT, matrix)
    crossed = gradient * _ROPE(x, zeros, ones, settings, _ABSENT, matrix)
    # One more than the entry that each element reads, and 0 where it is only copied.
    probe = ops.ones((1,) * (x.ndim - 1) + (x.shape[-1],), x.dtype)
    entries = _ROPE(probe, counting + 1, zeros, settings, _ABSENT, matrix) - 1
    entries = entries.reshape(-1).astype(ms.int32)
    of_cos = _table_gradient(straight, cos, positions, entries)
    of_sin = _table_gradient(crossed, sin, positions, entries)
    return of_cos.astype(cos.dtype), of_sin.astype(sin.dtype)


def _matrix_gradient(
    gradient: Tensor, x: Tensor, sin: Tensor, settings: Tensor, positions: Tensor, matrix: Tensor
) -> Tensor:
    with_sin = _ROPE(gradient, sin, ops.zeros_like(sin), settings, positions, matrix)
    dim = x.shape[-1]
    return ops.matmul(x.reshape(-1, dim).T, with_sin.reshape(-1, dim)).astype(matrix.dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == ms.float64 else tensor.astype(ms.float32)


def _rope_bprop(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    settings: Tensor,
    positions: Tensor,
    matrix: Tensor,
    out: Tensor,
    gradient: Tensor,
) -> Any:
    x_gradient = _ROPE_BACKWARD(gradient, cos, sin, settings, positions, matrix)
    tables, of_matrix = (ops.zeros_like(cos), ops.zeros_like(sin)), ops.zeros_like(matrix)
    if _is_learnt(cos) or _is_learnt(sin):
        tables = _table_gradients(
            _widened(gradient), _widened(x), cos, sin, settings, positions, matrix
        )
    if _is_learnt(matrix):
        of_matrix = _matrix_gradient(
            _widened(gradient), _widened(x), sin, settings, positions, matrix
        )
    return (
        x_gradient,
        tables[0],
        tables[1],
        ops.zeros_like(settings),
        ops.zeros_like(positions),
        of_matrix,
    )


_ROPE_BACKWARD = _entry("rope_backward", (0,))
_ROPE = _entry("rope", (0,), _rope_bprop)


def rope(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    rotation: str | lw.Rotation | Tensor = "half",
    *,
    per_pair: bool = False,
    positions: Tensor | None = None,
) -> Tensor:
    """x * cos + (x @ M) * sin along the last axis, as `lanewise.rope`."""
    tensors = ("x", x), ("cos", cos), ("sin", sin), ("positions", positions)
    if isinstance(rotation, Tensor):
        if per_pair:  # which only the values of a matrix can allow
            raise ValueError("per_pair: needs a Rotation; make one with Rotation.from_matrix")
        _check("rope", (*tensors, ("rotation", rotation)), ())
        settings, matrix = _rope_constants("half", per_pair)[0], rotation
    else:
        _check("rope", tensors, (("rotation", rotation), ("per_pair", per_pair)))
        settings, matrix = _rope_constants(rotation, per_pair)
    return _ROPE(x, cos, sin, settings, _given(positions), matrix)
