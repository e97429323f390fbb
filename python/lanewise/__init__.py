"""Softmax, normalisation and rotary position embedding at the speed of a copy.

Arrays of float16, bfloat16, float32 and float64 go in without a copy, whatever their strides.
Integers and booleans become float64. A result is dense, with its axes in x's order in memory.
"""

from lanewise._core import DeviceArray, Rotation, Welford, __version__, set_num_threads, to_device
from lanewise._info import info
from lanewise._ops.mean_var import mean_var
from lanewise._ops.norm import add_layer_norm, add_rms_norm, group_norm, layer_norm, rms_norm
from lanewise._ops.rope import rms_norm_rope, rope, rope_tables
from lanewise._ops.softmax import log_softmax, logsumexp, softmax

__all__ = [
    "DeviceArray",
    "Rotation",
    "Welford",
    "__version__",
    "add_layer_norm",
    "add_rms_norm",
    "group_norm",
    "info",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "mean_var",
    "rms_norm",
    "rms_norm_rope",
    "rope",
    "rope_tables",
    "set_num_threads",
    "softmax",
    "to_device",
]
