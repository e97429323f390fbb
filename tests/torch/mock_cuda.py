"""The binding's side of calls on CUDA, with no GPU. test_cuda.py runs this file in a new process.

PyTorch's DLPack table is replaced by one that reports CPU tensors as being on a GPU that no machine
has, and mock_cuda.c replaces the library's functions.
"""

import ctypes
import weakref
from ctypes import POINTER, PYFUNCTYPE, c_int, c_int32, c_void_p, py_object, pythonapi
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lanewise as lw
from lanewise.torch import _binding

GPU_INDEX, DL_CUDA, SIDE_STREAM = 99, 2, 0x51DE
CAPSULE_NAME = b"dlpack_exchange_api"

state = SimpleNamespace(gpu_tensors=weakref.WeakSet(), stream=None, allocations=[])

pythonapi.PyCapsule_GetPointer.restype, pythonapi.PyCapsule_New.restype = c_void_p, py_object
Table, View = c_void_p * 7, PYFUNCTYPE(c_int, py_object, POINTER(c_int32))
table = Table(
    *Table.from_address(pythonapi.PyCapsule_GetPointer(py_object(_binding.EXCHANGE), CAPSULE_NAME))
)
view_real_tensor = View(table[5])


@View
def view_tensor(tensor, fields):
    status = view_real_tensor(tensor, fields)
    if any(tensor.data_ptr() == other.data_ptr() for other in state.gpu_tensors):
        fields[2], fields[3] = DL_CUDA, GPU_INDEX
    return status


@PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def get_current_stream(device_type, index, stream):
    stream[0] = state.stream
    return (device_type, index) != (DL_CUDA, GPU_INDEX)


def move_to_gpu(tensor):
    state.gpu_tensors.add(tensor)
    return tensor


def allocate_tensor(shape, strides, dtype, gpu):
    """The binding falls back to this when libtorch fails to allocate on that GPU."""
    assert gpu == GPU_INDEX
    if max(shape, default=0) > 2**30:
        raise torch.OutOfMemoryError("CUDA out of memory")
    tensor = move_to_gpu(torch.empty_strided(shape, strides, dtype=dtype))
    state.allocations.append((weakref.ref(tensor), tensor.data_ptr(), tensor.nbytes))
    return tensor


table[5], table[6] = ctypes.cast(view_tensor, c_void_p), ctypes.cast(get_current_stream, c_void_p)
_binding.EXCHANGE = pythonapi.PyCapsule_New(table, CAPSULE_NAME, None)
_binding.empty = allocate_tensor


def get_recorded(name):
    return c_void_p.in_dll(ctypes.CDLL(None), f"recorded_{name}").value


@pytest.fixture(autouse=True)
def _reset_state():
    state.stream, state.allocations = SIDE_STREAM, []


@pytest.fixture
def x():
    return move_to_gpu(torch.ones(2, 4))


def test_call_uses_the_current_stream(x):
    lw.softmax(x)
    assert get_recorded("stream") == SIDE_STREAM


def test_operand_on_the_cpu_is_rejected(x):
    with pytest.raises(ValueError, match=r"^weight: is on cpu, but x is on cuda:99"):
        lw.rms_norm(x, torch.ones(4))


def test_numbers_and_lists_are_uploaded(x):
    lw.softmax(x, sink=0.5, mask=[0.0, 1.0, 2.0, 3.0], out=x)
    assert [capacity for _, _, capacity in state.allocations[:2]] == [32, 8]
    with pytest.raises(ValueError, match=r"^mask: is on cpu, but x is on cuda:99"):
        lw.softmax(x, mask=np.zeros(4))


@pytest.mark.parametrize("byte_count", [1, 4, 1001])
def test_scratch_is_a_tensor_that_is_freed_after_the_call(x, byte_count):
    lw.softmax(x, scale=byte_count, out=x)
    ((reference, address, capacity),) = state.allocations
    assert address == get_recorded("scratch")
    assert capacity >= byte_count
    assert reference() is None


def test_out_of_memory_for_scratch_raises_the_allocators_exception(x):
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory$"):
        lw.softmax(x, scale=2**40)


def test_device_array_and_tensor_mix_only_on_the_default_stream(x):
    array = lw.to_device(np.ones((2, 4), np.float32), "cuda:99")
    for first, second in (x, array), (array, x):
        state.stream = SIDE_STREAM
        for name in "mask", "out":
            with pytest.raises(ValueError, match=f"^{name}: is ordered on another CUDA stream"):
                lw.softmax(first, **{name: second})
        state.stream = None
        lw.softmax(first, mask=second)
        assert get_recorded("stream") is None


def test_matrix_tensor_is_read_in_place_forward_and_backward(x):
    matrix = move_to_gpu(torch.randn(4, 4))
    y = lw.rope(x.requires_grad_(), x.detach(), x.detach(), matrix)
    assert get_recorded("matrix") == matrix.data_ptr()
    c_void_p.in_dll(ctypes.CDLL(None), "recorded_matrix").value = None
    y.backward(x.detach())
    assert get_recorded("matrix") == matrix.data_ptr()


def test_matrix_device_array_is_read_in_place():
    array = lw.to_device(np.eye(4), "cuda:99")
    lw.rope(array, array, array, array)
    assert get_recorded("matrix") == array.address


def test_matrix_is_analysed_on_the_host_for_per_pair_or_from_the_cpu(x):
    matrix = torch.tensor(lw.Rotation(4).matrix)
    lw.rope(x, x, x, matrix)
    assert get_recorded("matrix") is None
    lw.rope(x, x, x, move_to_gpu(matrix), per_pair=True)
    assert get_recorded("matrix") is None
