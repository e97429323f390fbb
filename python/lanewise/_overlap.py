"""Rejects outputs that share memory, where the C library sees only temporaries in their place."""

import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise._core import DeviceArray

# The problem is NP-hard. As in the C library, a layout that exceeds this counts as overlapping.
_MAX_WORK = 1 << 20


def make_address_view(
    address: int, shape: Sequence[int], byte_strides: Sequence[int], item_size: int
) -> NDArray[Any]:
    """An array with this layout, whose elements must never be accessed."""
    interface = {
        "version": 3,
        "data": (address + 1, True),  # NumPy rejects a null pointer
        "shape": tuple(shape),
        "strides": tuple(byte_strides),
        "typestr": f"|V{item_size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _to_address_view(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return make_address_view(array.ctypes.data, array.shape, array.strides, array.itemsize)
    if isinstance(array, DeviceArray):
        return make_address_view(array.address, array.shape, array.strides, array.dtype.itemsize)
    strides = [stride * array.itemsize for stride in array.stride()]
    return make_address_view(array.data_ptr(), array.shape, strides, array.itemsize)


def _shares_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(first, second, _MAX_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _has_internal_overlap(view: NDArray[Any]) -> bool:
    """Two indices that collide first differ on some axis, and can be shifted to 0 up to there."""
    while view.size > 1:
        if _shares_memory(view[:1], view[1:]):
            return True
        view = view[0, ...]
    return False


def check_views_disjoint(views: dict[str, NDArray[Any]]) -> None:
    """Raise ValueError unless each element of each named view has memory of its own."""
    for name, view in views.items():
        if _has_internal_overlap(view):
            raise ValueError(
                f"{name}: has internal overlap (shape {view.shape}, strides {view.strides} bytes)"
            )
    for first, second in itertools.combinations(views, 2):
        if _shares_memory(views[first], views[second]):
            raise ValueError(f"{second}: overlaps {first}; outputs must not share memory")


def check_arrays_disjoint(arrays: dict[str, Any]) -> None:
    """The same for NumPy arrays, device arrays and plain tensors on one device."""
    check_views_disjoint({name: _to_address_view(array) for name, array in arrays.items()})
