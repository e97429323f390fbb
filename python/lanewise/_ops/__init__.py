"""The public operators: their signatures, defaults, types and documentation.

Each passes all its parameters, in order, to the function of the same name in `get_operators()`.
"""

from sys import modules
from typing import Any

from lanewise import _core


def get_operators() -> Any:
    """The C functions or, while torch.compile traces the caller, equivalents that it can trace."""
    if "torch._dynamo" not in modules:
        return _core
    try:
        if modules["torch.compiler"].is_dynamo_compiling() is not True:
            return _core
    except (AttributeError, KeyError):  # an old PyTorch, or one that is partly imported
        return _core
    from lanewise.torch._compile import TRACEABLE_OPERATORS

    return TRACEABLE_OPERATORS
