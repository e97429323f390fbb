"""The parts that define an operator."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.torch import _fakes
from lanewise.torch._autograd import Node

LAST_AXIS, ALL_AXES = "int[1] axis=-1", "int[1]? axis=None"


class Definition(NamedTuple):
    parameters: str  # of the schema, before `dtype`
    result_count: int
    fake: Callable[..., Any]
    decomposition: Callable[..., Any]
    node: type[Node] | None = None  # None differentiates the decomposition
    sharding_rule: Callable[..., Any] | None = None


def define_backward(
    parameters: str, operands: tuple[str, ...], decomposition: Callable[..., Any]
) -> Definition:
    """`operands` are those besides x whose gradients a flag can request."""
    flags = "".join(f", bool {operand}_gradient=False" for operand in operands)
    fake = functools.partial(_fakes.gradients, operands)
    return Definition(parameters + flags, 1 + len(operands), fake, decomposition)
