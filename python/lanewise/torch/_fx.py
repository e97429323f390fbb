"""Records a call on torch.fx proxies as one node, whose target is the public function."""

from typing import Any

import numpy as np
import torch

import lanewise
from lanewise.torch import _rotations
from lanewise.torch._tensors import as_tensor


def trace_call(name: str, arguments: dict[str, Any]) -> Any:
    """The proxy of the result, or None if no argument is a proxy."""
    proxies = [value for value in arguments.values() if isinstance(value, torch.fx.Proxy)]
    function = getattr(lanewise, name, None)
    if not proxies or function is None:
        return None
    tracer = proxies[0].tracer

    def convert(value: Any) -> Any:
        """To a type that a graph can hold."""
        if isinstance(value, lanewise.Rotation):
            parts = tuple(map(_rotations.take_apart(value).get, _rotations.PARTS))
            return tracer.create_proxy("call_function", _rotations.put_together, parts, {})
        if isinstance(value, np.generic):
            return value.item()
        return as_tensor(value) if isinstance(value, np.ndarray) else value

    (_, first), *others = ((key, convert(value)) for key, value in arguments.items())
    return tracer.create_proxy("call_function", function, (first,), dict(others))
