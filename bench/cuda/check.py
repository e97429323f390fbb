"""Compares outputs with the reference, on the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# On the root-mean-square error relative to the reference's root mean square. These detect a wrong
# kernel; tests/conformance checks the documented bounds.
TOLERANCES = {"bf16": 2**-7, "f16": 2**-10, "f32": 2e-5}
PEER_TOLERANCE = 3e-2
MAX_ERROR_FACTOR = 16


def find_mismatch(
    outputs: Sequence[Tensor], reference: Sequence[Tensor], tolerance: float, elementwise: bool
) -> str | None:
    """With `elementwise`, one wrong element is a mismatch too."""
    for index, (actual, expected) in enumerate(zip(outputs, reference, strict=True)):
        if not expected.is_floating_point():
            continue
        limits = torch.finfo(actual.dtype)
        underflow_error = 4 * limits.smallest_normal * limits.eps
        errors = actual.detach().reshape(expected.shape) - expected
        errors = errors.abs_().sub_(underflow_error).clamp_(min=0)
        norm = torch.linalg.vector_norm(expected)
        rms_error = float(torch.linalg.vector_norm(errors) / norm)
        if not rms_error <= tolerance:
            return f"output {index}: relative RMS error {rms_error:.2g} exceeds {tolerance:.2g}"
        if elementwise:
            magnitudes = expected.abs().add_(norm / math.sqrt(expected.numel()))
            max_error, limit = float(errors.div_(magnitudes).max()), MAX_ERROR_FACTOR * tolerance
            if not max_error <= limit:
                return f"output {index}: largest relative error {max_error:.2g} exceeds {limit:.2g}"
    return None
