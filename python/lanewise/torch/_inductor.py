"""Makes the Python code that Inductor writes call our functions in place of their operators.

That saves the dispatcher's 10 us. A function still goes there by itself if something is watching.
The fake kernels, which Inductor runs before it writes code, import this module once Inductor's
table of such writers is loaded.

Inductor keeps that code on disk across our releases, so the names that it calls must stay.
"""

from collections.abc import Callable
from typing import Any

from torch._inductor.codegen import custom_extern_kernel_codegen as writers
from torch._inductor.codegen.wrapper import ExternKernelAllocLine
from torch._inductor.virtualized import V

from lanewise.torch import _rotations
from lanewise.torch._operators import OPERATORS


def _source_of_arguments(node: Any, parameters: list[str]) -> str:
    """Operator.bind, on the text of each argument."""
    source = dict(zip(parameters, node.codegen_args(), strict=False))
    source.update(keyword.split("=", 1) for keyword in node.codegen_kwargs())
    if (scale := source.pop("scale_tensor", "None")) != "None":
        source["scale"] = scale
    if "axis" in source:  # one axis becomes an int, and several a tuple
        source["axis"] = source["axis"].replace("[", "(").replace("]", ")")
    if source.keys() & _rotations.PARTS:
        source.setdefault("rotation", repr("half"))
        parts = ", ".join(source.pop(name, "None") for name in _rotations.PARTS)
        source["rotation"] = f"lanewise.torch._rotations.put_together({parts})"
    return ", ".join(f"{name}={text}" for name, text in source.items())


def _write_call(node: Any, writeline: Callable[[Any], None]) -> None:
    if V.graph.fx_wrapper:  # which writes a graph, not Python
        writeline(ExternKernelAllocLine(V.graph.wrapper_code, node))
        return
    name = node.op_overload.overloadpacket.__name__
    arguments = _source_of_arguments(node, OPERATORS[name].parameters)
    V.graph.wrapper_code.add_import_once("import lanewise.torch")
    writeline(f"{node.get_name()} = lanewise._core.{name}({arguments})")


for _operator in OPERATORS.values():
    _name = f"torch.ops.{_operator.overload}"
    writers.CUSTOM_EXTERN_KERNEL_CODEGEN[_name] = writers.CustomCodegen(python=_write_call)
