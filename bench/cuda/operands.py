"""A case's operands, which are made on the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .cases import LOSS, SAMPLING, Case

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
TABLE_LENGTH = 4096  # of the tables that `positions` indexes
ROPE_BASE = 10000.0


@dataclass
class Operands:
    inputs: dict[str, Tensor]  # in the order of the operator's parameters
    output_grads: list[Tensor]

    def map(self, convert: Callable[[Tensor], Tensor]) -> "Operands":
        """Each converted input is a leaf, which requires grad if the original does."""
        inputs = {
            name: convert(tensor.detach()).requires_grad_(tensor.requires_grad)
            for name, tensor in self.inputs.items()
        }
        return Operands(inputs, [convert(grad) for grad in self.output_grads])

    def clone(self) -> "Operands":
        """Unlike Tensor.clone, it keeps the gaps between the rows of a slice."""
        return self.map(lambda t: t.new_empty_strided(t.shape, t.stride()).copy_(t))


def make_matrix(case: Case) -> Tensor:
    """The dense rotation's matrix, on the host."""
    size = case.shape[-1]
    matrix = torch.randn(size, size, generator=torch.Generator().manual_seed(0)) / math.sqrt(size)
    return matrix.to(DTYPES[case.rotation.removeprefix("dense_")])


def _make_x(case: Case, device: str) -> Tensor:
    shape, dtype = case.shape, DTYPES[case.dtype]
    if case.layout == "sliced":
        wider = torch.randn(*shape[:-1], 3 * shape[-1], dtype=dtype, device=device)
        return wider[..., : shape[-1]]
    order = {"channels_last": (0, 2, 3, 1), "token_major": (0, 2, 1, 3)}
    memory_order = order.get(case.layout, tuple(range(len(shape))))
    return torch.empty_permuted(shape, memory_order, dtype=dtype, device=device).normal_()


def _make_affine_inputs(case: Case, device: str) -> dict[str, Tensor]:
    length = case.shape[1 if case.op == "group_norm" else case.axis]
    shape = (case.shape[0], 1, length) if case.form == "adaptive" else (length,)
    dtype = DTYPES[case.weight_dtype or case.dtype]
    means = {"weight": 1.0} if "rms" in case.op else {"weight": 1.0, "bias": 0.0}
    return {
        name: torch.empty(shape, dtype=dtype, device=device).normal_(mean, 0.25)
        for name, mean in means.items()
    }


def _make_rope_inputs(case: Case, device: str) -> dict[str, Tensor]:
    batch_size, _, token_count, _ = case.shape
    leading = (TABLE_LENGTH,) if case.positions else (1, 1, token_count)
    angles = math.tau * torch.rand(*leading, case.rotary_dim // 2, device=device)
    if case.rotation == "interleaved":
        angles = angles.repeat_interleave(2, -1)
    else:
        blocks = angles.split([width // 2 for width in case.blocks], -1)
        angles = torch.cat([block for block in blocks for _ in range(2)], -1)
    dtype = DTYPES[case.dtype]
    inputs = {"cos": angles.cos().to(dtype), "sin": angles.sin().to(dtype)}
    if case.positions:
        shape = (batch_size, 1, token_count)
        inputs["positions"] = torch.randint(TABLE_LENGTH, shape, device=device)
    elif case.rotation.startswith("dense"):
        inputs["matrix"] = make_matrix(case).to(device)
    return inputs


def make_operands(case: Case, device: str) -> Operands:
    torch.manual_seed(0)
    row_count, length = case.shape[0], case.shape[-1]
    if case.op == "rope_tables":
        positions = torch.randint(TABLE_LENGTH, (row_count,), device=device)
        frequencies = ROPE_BASE ** -(torch.arange(0, length, 2, device=device) / length)
        return Operands({"positions": positions, "frequencies": frequencies}, [])

    inputs = {"x": _make_x(case, device)}
    if case.op.startswith("add_"):
        inputs["residual"] = _make_x(case, device)
    output_count = len(inputs)
    if "norm" in case.op:
        inputs |= _make_affine_inputs(case, device)
    for tensor in inputs.values():
        tensor.requires_grad_(case.backward)

    if "rope" in case.op:
        inputs |= _make_rope_inputs(case, device)
    elif case.form == "mask":
        inputs["mask"] = torch.rand(1, *case.shape[1:], device=device) < 0.8
    elif case.op == LOSS:
        inputs["target"] = torch.randint(length, (row_count,), device=device)
    elif case.op == SAMPLING:
        inputs["uniform"] = torch.rand(row_count, 1, device=device)

    grad_count = output_count if case.backward and case.op != LOSS else 0
    return Operands(inputs, [torch.randn_like(inputs["x"]) for _ in range(grad_count)])


def count_bytes(case: Case, operands: Operands) -> int:
    """The bytes that one call reads and writes, if it reads each operand once."""
    # The number of tensors of x's size, in the forward and in the backward case.
    tensor_counts = {
        "logsumexp": (1, 2),
        "mean_var": (1, 2),
        "add_rms_norm": (4, 4),
        "add_layer_norm": (4, 4),
        "rope": (2, 2),
        LOSS: (1, 3),
        SAMPLING: (1, 1),
    }
    x_bytes = math.prod(case.shape) * DTYPES[case.dtype].itemsize
    byte_count = tensor_counts.get(case.op, (2, 3))[case.backward] * x_bytes
    for name, tensor in operands.inputs.items():
        if case.positions and name in ("cos", "sin"):
            byte_count += tensor[0].nbytes * operands.inputs["positions"].numel()
        elif name not in ("x", "residual"):
            byte_count += tensor.nbytes
    return byte_count
