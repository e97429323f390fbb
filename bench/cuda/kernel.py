"""One library's way to compute a case."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .cases import LOSS, Case
from .definitions import Function
from .operands import Operands

Call = Callable[[], Any]


def to_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(t for t in result if t is not None)


@dataclass(frozen=True)
class Kernel:
    """`bind` makes the call for one operand set, and `get_outputs` reads that call's result in the
    reference's terms. Neither is timed."""

    bind: Callable[[Operands], Call]
    get_outputs: Callable[[Any], tuple[Tensor, ...]] = to_tuple
    may_overwrite_inputs: bool = False


def bind_function(case: Case, function: Function, operands: Operands) -> Call:
    forward = partial(function, *operands.inputs.values())
    if not case.backward:
        return forward
    leaves = [tensor for tensor in operands.inputs.values() if tensor.requires_grad]
    if case.op == LOSS:  # Liger computes the gradient in its forward pass
        return lambda: torch.autograd.grad(forward(), leaves)
    return partial(torch.autograd.grad, forward(), leaves, operands.output_grads, retain_graph=True)
