"""Defines torch.ops.lanewise. An operator has the name and the parameters of its function."""

import importlib
import sys
from typing import Any

import torch
from torch import Tensor

from lanewise import _core
from lanewise.torch import _compat, _rotations
from lanewise.torch._autograd import make_decomposed_node
from lanewise.torch._batching import can_fuse_batch, run_batched
from lanewise.torch.ops import DEFINITIONS
from lanewise.torch.ops.definition import Definition

_library = torch.library.Library("lanewise", "DEF")

# The dispatch keys of a call on CPU tensors that nothing but autograd is waiting for.
_PLAIN_CPU = (
    torch.DispatchKeySet(torch.DispatchKey.CPU).add(torch.DispatchKey.AutogradCPU).raw_repr()
)


class Operator:
    """One operator and its kernels: the real one, the fake one, autograd's and vmap's."""

    def __init__(self, name: str, definition: Definition) -> None:
        parameters = f"{definition.parameters}, ScalarType? dtype=None"
        if "float scale" in parameters:  # a float in a schema is a constant of the graph
            parameters += ", Tensor? scale_tensor=None"
        returns = ", ".join(["Tensor"] * definition.result_count)
        _library.define(f"{name}({parameters}) -> ({returns})", tags=torch.Tag.pt2_compliant_tag)
        self.overload = getattr(torch.ops.lanewise, name).default
        types = _compat.get_parameter_types(self.overload)
        self.parameters = list(types)
        self.inputs = [
            "rotation" if key == "matrix" else key
            for key in types
            if "Tensor" in types[key] and key != "scale_tensor"
        ]
        self.name = name
        self.function = getattr(_core, name)
        self.definition = definition
        node = definition.node or make_decomposed_node(definition.decomposition, self.inputs)
        _compat.bind_backward(node)
        self.attach_node = node.apply

        # Whatever C cannot read also reaches it, to be refused by name.
        for backends in "CompositeExplicitAutograd", "NestedTensorCPU", "NestedTensorCUDA":
            _library.impl(name, self.run, backends)
        _library.impl(name, self.record, "Autograd", with_keyset=True)
        _library.impl(name, self.run_vmap, _compat.VMAP_KEY)
        torch.library.register_fake(self.overload, self.run_fake, lib=_library)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> dict[str, Any]:
        """The function's arguments. The dispatcher leaves out trailing defaults."""
        arguments = dict(zip(self.parameters, args, strict=False))
        if kwargs:
            arguments |= kwargs
        if arguments.get("axis") in ([0], [-1]):
            arguments["axis"] = arguments["axis"][0]  # which a tensor of no dimensions also takes
        if "scale_tensor" in arguments and (scale := arguments.pop("scale_tensor")) is not None:
            arguments["scale"] = scale
        if "rotation" in arguments or "matrix" in arguments:
            parts = [arguments.pop(name, None) for name in _rotations.PARTS]
            arguments["rotation"] = _rotations.put_together(*parts)
        return arguments

    def run(self, *args: Any) -> Any:
        return _core.run_kernel(self.function, **self.bind(args))

    def run_fake(self, *args: Any) -> Any:
        if "torch._inductor.codegen.custom_extern_kernel_codegen" in sys.modules:
            importlib.import_module("lanewise.torch._inductor")
        arguments = self.bind(args)
        _check_one_device(arguments)
        if (x := arguments.get("x")) is not None and not x.is_floating_point():
            arguments["x"] = x.double()
        return self.definition.fake(**arguments)

    def decompose(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self.bind(args, kwargs)
        _check_one_device(arguments)
        return self.definition.decomposition(**arguments)

    def run_vmap(self, *args: Any) -> Any:
        if can_fuse_batch(self.name, self.bind(args)):
            return _compat.call_vmap_rule(self.run_batched, self.overload, *args)
        return self.decompose(*args)

    def run_batched(self, info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
        dims = zip(self.parameters, in_dims, strict=False)
        batch_dims = {key: dim for key, dim in dims if isinstance(dim, int)}
        results = run_batched(self.name, info.batch_size, self.bind(args), batch_dims)
        if isinstance(results, Tensor):
            return results, 0
        return results, tuple(None if result is None else 0 for result in results)

    def run_sharded(self, *args: Any, **kwargs: Any) -> Any:
        from lanewise.torch._sharding import run_sharded

        if self.definition.sharding_rule is None:
            raise TypeError(f"{self.overload} takes no DTensor; differentiate the forward operator")
        return run_sharded(self.definition.sharding_rule, self.bind(args, kwargs))

    def call(self, arguments: dict[str, Any]) -> Any:
        """Call the operator, or what replaces it for DTensors and in ONNX.

        `record` does so too, but inference mode skips it, and torch.jit.trace precedes it.
        """
        if _compat.has_dtensor(arguments.values()):
            return self.run_sharded(**arguments)
        if _compat.is_exporting_onnx():
            return self.decompose(**arguments)
        return self.overload(**arguments)

    def record(self, keyset: torch.DispatchKeySet, *args: Any) -> Any:
        """As in a built-in operator, this serves one level of torch.func at a time."""
        needs_gradient = torch.is_grad_enabled() and _compat.any_requires_grad(*args)
        needs_scale_gradient = (
            needs_gradient
            and self.parameters[len(args) - 1] == "scale_tensor"
            and _compat.any_requires_grad(args[-1])
        )
        is_plain_cpu = keyset.raw_repr() == _PLAIN_CPU
        if not is_plain_cpu and _compat.has_dtensor(args):
            return self.run_sharded(*args)
        if (
            needs_scale_gradient
            or _compat.has_tangent(args)
            or (not is_plain_cpu and _compat.is_exporting_onnx())
        ):
            return self.decompose(*args)

        if is_plain_cpu:
            result = self.run(*args)  # where the dispatcher would arrive, microseconds later
        else:
            result = _compat.redispatch_below_autograd(self.overload, keyset, *args)
        if not needs_gradient:
            return result
        options = self.bind(args)
        inputs = [options.pop(name, None) for name in self.inputs]
        for about_result in "dtype", "keepdims":
            options.pop(about_result, None)
        with _compat.enable_single_level_autograd_function():
            return self.attach_node((result, options), *inputs)


def _check_one_device(arguments: dict[str, Any]) -> None:
    tensors = {n: t for n, t in arguments.items() if isinstance(t, Tensor)}
    leader, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        is_read_on_host = name in ("rotation", "scale") and tensor.device.type == "cpu"
        if tensor.device != first.device and not is_read_on_host:
            raise ValueError(
                f"{name}: is on {tensor.device}, but {leader} is on {first.device}; move them to "
                "one device"
            )


OPERATORS = {name: Operator(name, definition) for name, definition in DEFINITIONS.items()}

# The parameters that take a tensor.
OPERANDS = frozenset(name for operator in OPERATORS.values() for name in operator.inputs)
