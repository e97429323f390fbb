"""The base of the operators' autograd nodes.

A node is attached after the call has run, by `apply((result, options), *inputs)`. The inputs are
the parameters that can be tensors, in order. The options are the other arguments that were given,
less those about the result. Its backward calls the C functions, which go to torch.ops by
themselves when they are traced.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lanewise.torch import _compat

Call = tuple[Any, dict[str, Any]]
Gradients = tuple[Tensor | None, ...]


class Node(_compat.SingleLevelFunction):  # type: ignore[misc]
    """Unlike a Function, this can be applied inside the dispatcher, below torch.func."""

    _compiled_autograd_key = staticmethod(_compat.get_compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        result, ctx.options = call
        ctx.save_for_backward(*inputs)
        return result


def make_decomposed_node(
    decomposition: Callable[..., Any], input_names: Sequence[str]
) -> type[Node]:
    """The node of a backward operator, which differentiates that operator's decomposition.

    So create_graph=True, which torch.func.grad always sets, still runs the fused kernel.
    """

    class Decomposed(Node):
        @staticmethod
        def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
            result, options = call
            ctx.set_materialize_grads(False)
            named = dict(zip(input_names, inputs, strict=True))
            tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
            ctx.tensor_names = list(tensors)
            ctx.options = options | {name: named[name] for name in named if name not in tensors}
            ctx.save_for_backward(*tensors.values())
            return result

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor | None) -> Gradients:
            arguments = ctx.options | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
            needs_gradient = zip(input_names, ctx.needs_input_grad[1:], strict=True)
            variables = {name: arguments[name] for name, is_needed in needs_gradient if is_needed}
            used = {index: value for index, value in enumerate(gradients) if value is not None}
            if not used:
                return (None,) * (1 + len(input_names))

            def compute_used_results(variables: dict[str, Tensor]) -> dict[int, Tensor]:
                results = decomposition(**arguments | variables)
                results = results if isinstance(results, tuple) else (results,)
                return {index: results[index].to(value.dtype) for index, value in used.items()}

            (input_gradients,) = torch.func.vjp(compute_used_results, variables)[1](used)
            return None, *map(input_gradients.get, input_names)

    return Decomposed
