"""Equivalents of the C functions that torch.compile can trace, as calls of torch.ops.lanewise.

Dynamo imports this module when it first traces `lanewise._ops.get_operators`.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

import lanewise
from lanewise import _core
from lanewise.torch._dispatch import dispatch
from lanewise.torch._operators import OPERATORS
from lanewise.torch._rotations import spell_matrix
from lanewise.torch._tensors import check_outputs_disjoint

torch.compiler.assume_constant_result(spell_matrix)
torch.compiler.allow_in_graph(check_outputs_disjoint)


def _call_c_function(name: str, arguments: dict[str, Any]) -> Any:
    return getattr(_core, name)(**arguments)


_call_outside_graph = torch.compiler.disable(
    _call_c_function, reason="Lanewise is traced only on tensors, and without a Welford"
)


def _make_traceable(name: str) -> Callable[..., Any]:
    function = getattr(lanewise, name, None) or getattr(_core, name)
    parameters = tuple(inspect.signature(function).parameters)

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(parameters, args, strict=False)) | kwargs
        operands = [argument for argument in args if argument is not None]
        has_welford = arguments.get("stats") is not None or arguments.get("return_stats")
        if has_welford or not operands or not isinstance(operands[0], torch.Tensor):
            return _call_outside_graph(name, arguments)
        return dispatch(name, arguments)

    return call


TRACEABLE_OPERATORS = SimpleNamespace(**{name: _make_traceable(name) for name in OPERATORS})
