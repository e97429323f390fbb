"""The private PyTorch names that the operators use, and features that may not be imported yet."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.autograd_function import custom_function_call_vmap_helper
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

__all__ = ["enable_single_level_autograd_function"]

SingleLevelFunction = torch.autograd.function._SingleLevelFunction
get_compiled_autograd_key = torch.autograd.Function._compiled_autograd_key
any_requires_grad = torch._C._any_requires_grad
is_batched = torch._C._functorch.is_batchedtensor

# The dispatch key of torch.vmap. A kernel for it receives the batched tensors themselves.
VMAP_KEY = "FuncTorchBatched"


def get_parameter_types(overload: Any) -> dict[str, str]:
    return {parameter.name: str(parameter.type) for parameter in overload._schema.arguments}


def redispatch_below_autograd(overload: Any, keyset: torch.DispatchKeySet, *args: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload.redispatch(keyset & torch._C._after_autograd_keyset, *args)


def call_vmap_rule(rule: Callable[..., Any], overload: Any, *args: Any) -> Any:
    """From a kernel for VMAP_KEY, call a rule as torch.library.register_vmap would."""
    interpreter = retrieve_current_functorch_interpreter()
    return custom_function_call_vmap_helper(interpreter, rule, overload, *args)


def bind_backward(node: Any) -> None:
    """Save the 0.5 us in which the autograd engine looks up `backward` on every call."""
    node._backward_cls.apply = node.backward


def has_tangent(values: Iterable[Any]) -> bool:
    """Whether any is a dual tensor of forward-mode differentiation."""
    return forward_ad._current_level >= 0 and any(
        isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None
        for value in values
    )


def all_to_all(
    rows: Tensor, receive_counts: list[int], send_counts: list[int], group: Any
) -> Tensor:
    """The differentiable and traceable form of torch.distributed.all_to_all_single."""
    from torch.distributed._functional_collectives import all_to_all_single_autograd

    return all_to_all_single_autograd(rows, receive_counts, send_counts, group)


# These look in sys.modules, since importing torch.onnx or DTensor takes about a second.


def is_exporting_onnx() -> bool:
    function = getattr(sys.modules.get("torch.onnx"), "is_in_onnx_export", None)
    return function is not None and bool(function())


def has_dtensor(values: Iterable[Any]) -> bool:
    dtensor_type = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return dtensor_type is not None and any(isinstance(value, dtensor_type) for value in values)


def is_symbolic(number: Any) -> bool:
    """Whether a traced number may have another value when the graph runs."""
    if not torch.compiler.is_dynamo_compiling():
        return isinstance(number, (torch.SymInt, torch.SymFloat))
    from torch.fx.experimental.symbolic_shapes import has_static_value

    # Dynamo presents a symbolic number as an int or a float.
    return isinstance(number, (int, float)) and not has_static_value(number)
