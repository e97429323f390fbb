"""Turns a call of the Python API into one of torch.ops.lanewise. torch.compile traces this too."""

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lanewise.torch import _compat, _rotations
from lanewise.torch._operators import OPERANDS, OPERATORS
from lanewise.torch._tensors import (
    FLOAT_TYPES,
    INTEGER_TYPES,
    Role,
    as_tensor,
    check_memory,
    check_outputs_disjoint,
    check_tensor,
    float_type,
    needs_gradient,
)
from lanewise.torch.ops.softmax import apply_scale

_NUMBERS = ("base", "correction", "eps", "softcap", "weight_offset")
_OPTIONAL = ("dtype", "out", "sections", "softcap", "sum_out")
_FLAGS = ("causal", "keepdims", "per_pair")

# As in errors.c, these get the argument's name, and their subclasses do not.
_ABOUT_A_VALUE = (TypeError, ValueError, IndexError, OverflowError, BufferError, RuntimeError)


def dispatch(name: str, arguments: dict[str, Any]) -> Any:
    """Call the operator `name` with the arguments of the function of that name."""
    converted = {}
    for key, value in arguments.items():
        try:
            converted.update(_convert(key, value, arguments))
        except _ABOUT_A_VALUE as error:
            if type(error) not in _ABOUT_A_VALUE:
                raise
            raise type(error)(f"{key}: {error}") from None

    if converted.get("out") is None and converted.get("sum_out") is None:
        converted.pop("out", None)
        converted.pop("sum_out", None)
        return _call_operator(name, converted)
    return _call_and_copy(name, converted)


def _call_operator(name: str, arguments: dict[str, Any]) -> Any:
    scale = arguments.get("scale_tensor")
    if scale is not None and _needs_separate_scale(name, arguments["x"], scale):
        x = arguments["x"]
        arguments = {key: value for key, value in arguments.items() if key != "scale_tensor"}
        arguments["x"] = apply_scale(x, scale)
        if name != "logsumexp":
            arguments["dtype"] = arguments.get("dtype") or float_type(x)
    if torch.compiler.is_dynamo_compiling():
        return getattr(torch.ops.lanewise, name).default(**arguments)
    return OPERATORS[name].call(arguments)


def _needs_separate_scale(name: str, x: Tensor, scale: Tensor) -> bool:
    """The kernels read the scale on the host, and have no gradient for it."""
    if name.endswith("_backward") or hasattr(x, "device_mesh"):  # each shard decides for itself
        return False
    return needs_gradient(scale) or not scale.is_cpu


# ---- Arguments -----------------------------------------------------------------------------------


def _convert(key: str, value: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    if key in ("stats", "return_stats"):  # the caller has seen that these are off
        return {}
    if key in _FLAGS:
        return {key: bool(value)}
    if key == "axis":
        return {key: _axes(value, arguments)}
    if value is None and (key in OPERANDS or key in _OPTIONAL) and key != "rotation":
        return {key: None}
    if key == "scale":
        return _convert_scale(value)
    if key == "rotation":
        if isinstance(value, Tensor):
            check_tensor(value, "matrix")
        return _rotations.take_apart(value)

    if key in OPERANDS or key in ("out", "sum_out"):
        if key in ("weight", "bias") and _is_axis_or_shape(value):
            raise TypeError(
                "expected an array or floats, not integers; axes go in axis=, where the function "
                "has one, and there is no normalized_shape"
            )
        is_literal = not isinstance(value, (Tensor, np.ndarray))  # so it has no device
        value = _tensor(key, value)
        leader = next(iter(arguments.values()))
        if is_literal and isinstance(leader, Tensor) and not leader.is_cpu:
            value = value.to(leader.device)
    elif key in _NUMBERS:
        value = _number(value)
    elif key in ("dim", "groups"):
        value = _integer(value)
    elif key == "sections":
        value = [_integer(width) for width in value]
    elif key == "dtype":
        value = _dtype(value)
    elif key == "masked_rows" and not isinstance(value, str):
        raise TypeError("expected 'nan' or 'zero'")
    return {key: value}


def _tensor(key: str, value: Any) -> Tensor:
    role: Role = "output" if key in ("out", "sum_out") else "mask" if key == "mask" else "values"
    if role == "output" and not isinstance(value, Tensor):
        raise TypeError("expected a tensor, as PyTorch must see the write")
    tensor = as_tensor(value)
    check_tensor(tensor, role)
    if not torch.compiler.is_compiling():
        check_memory(tensor, role)
    return tensor


def _is_axis_or_shape(value: Any) -> bool:
    """As in norm.c."""
    if isinstance(value, tuple) or (isinstance(value, list) and len(value) == 1):
        return len(value) > 0 and all(_is_integer_scalar(item) for item in value)
    return isinstance(value, range) or _is_integer_scalar(value)


def _is_integer_scalar(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.integer)):  # Dynamo cannot trace their dtype
        return value.ndim == 0 and as_tensor(value).dtype in INTEGER_TYPES
    return isinstance(value, (int, torch.SymInt))


def _number(value: Any) -> float:
    if isinstance(value, Tensor) and needs_gradient(value):
        raise TypeError(
            "requires grad, but is taken as a plain number; detach it, or apply it to x yourself"
        )
    if isinstance(value, str):
        raise TypeError("must be a real number, not str")
    return float(value)


def _convert_scale(value: Any) -> dict[str, Any]:
    """A scale that may change between runs of a graph becomes a tensor."""
    if isinstance(value, Tensor):
        check_tensor(value, "values")
        if value.numel() != 1:
            raise ValueError(f"has shape {list(value.shape)}; expected one element")
        # A copy, since the caller may change the tensor before the backward pass.
        return {"scale_tensor": value.reshape(()).to(torch.float64, copy=True)}
    if _compat.is_symbolic(value):
        return {"scale_tensor": torch.ones((), dtype=torch.float64, device="cpu") * value}
    return {"scale": _number(value)}


def _dtype(value: Any) -> Any:
    dtype = value if isinstance(value, torch.dtype) else getattr(torch, np.dtype(value).name, None)
    if dtype not in FLOAT_TYPES:
        raise TypeError(f"expected float16, bfloat16, float32 or float64, not {value}")
    return dtype


def _axes(axis: Any, arguments: dict[str, Any]) -> list[int]:
    if axis is None:
        x = arguments["y" if arguments["x"] is None else "x"]
        return list(range(x.ndim))
    return [_integer(one) for one in (axis if isinstance(axis, (tuple, list, range)) else [axis])]


def _integer(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError("expected an integer, not bool")
    return operator.index(value)


# ---- Outputs -------------------------------------------------------------------------------------


def _call_and_copy(name: str, arguments: dict[str, Any]) -> Any:
    """The operators write no argument, so `out` gets a copy, which autograd and tracing follow."""
    out, sum_out = arguments.pop("out", None), arguments.pop("sum_out", None)
    check_outputs_disjoint(out, sum_out)
    if out is not None:
        if arguments.get("dtype") not in (None, out.dtype):
            raise TypeError("dtype: is not the type of out; leave dtype out, or make them agree")
        arguments["dtype"] = out.dtype

    if "residual" in arguments:
        y, total = _add_and_normalise(name, arguments, sum_out)
        _check_destination("out", out, y)
        _check_destination("sum_out", sum_out, total)
        total = total if sum_out is None else sum_out.copy_(total)
        return y if out is None else out.copy_(y), total

    if "x" in arguments and torch.is_grad_enabled():
        arguments["x"] = arguments["x"].clone()  # backward may need it, and `out` may be it
    result = _call_operator(name, arguments)
    _check_destination("out", out, result)
    return out.copy_(result)


def _add_and_normalise(name: str, arguments: dict[str, Any], sum_out: Tensor | None) -> Any:
    x, residual = arguments["x"], arguments["residual"]
    if sum_out is None or sum_out.dtype == torch.promote_types(float_type(x), float_type(residual)):
        return _call_operator(name, arguments)
    # The sum is rounded to the type of `sum_out` before it is normalised.
    _check_destination("residual", residual, x)
    del arguments["residual"]
    arguments["x"] = (x.double() + residual).to(sum_out.dtype)
    arguments["dtype"] = arguments.get("dtype") or float_type(x)
    return _call_operator(name.removeprefix("add_"), arguments), arguments["x"]


def _check_destination(name: str, given: Tensor | None, like: Tensor) -> None:
    if given is not None and given.device != like.device:
        raise ValueError(f"{name}: is on {given.device}; expected {like.device}, as x is")
    if given is not None and given.shape != like.shape:
        raise ValueError(f"{name}: has shape {list(given.shape)}; expected {list(like.shape)}")
