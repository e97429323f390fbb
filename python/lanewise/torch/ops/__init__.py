"""The operators of torch.ops.lanewise, one module for each family.

A module has each operator's schema, autograd node, decomposition and sharding rule. Their
parameters are those of the Python API.
"""

from collections.abc import Callable
from typing import Any

from lanewise.torch.ops import mean_var, norm, rope, softmax
from lanewise.torch.ops.definition import Definition

__all__ = ["get_decompositions"]

DEFINITIONS: dict[str, Definition] = {
    **softmax.DEFINITIONS,
    **mean_var.DEFINITIONS,
    **norm.DEFINITIONS,
    **rope.DEFINITIONS,
}


def get_decompositions() -> dict[Any, Callable[..., Any]]:
    """Each operator in plain PyTorch, as a table for `ExportedProgram.run_decompositions`."""
    from lanewise.torch._operators import OPERATORS

    return {operator.overload: operator.decompose for operator in OPERATORS.values()}
