"""lanewise.h through ctypes, for the back ends' tests of what Python's interface does not reach."""

import ctypes
from ctypes import POINTER, c_bool, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from enum import IntEnum

import numpy as np

import lanewise as lw

Status = IntEnum(
    "Status", "OK VALUE TYPE SHAPE AXIS INDEX OVERLAP UNSUPPORTED MEMORY DEVICE", start=0
)
DTYPES = ["float32", "float16", "bfloat16", "float64", "bool", "int32", "int64"]
DEVICE_KINDS = ["cpu", "cuda", "sophgo", "ascend"]


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Sizes = POINTER(c_int64)
Place = struct(kind=c_int, index=c_int32)
Tensor = struct(data=c_void_p, dtype=c_int, rank=c_int32, shape=Sizes, strides=Sizes, device=Place)
Context = struct(
    size=c_size_t,
    threads=c_int32,
    parallel_for=c_void_p,
    pool=c_void_p,
    scratch=c_void_p,
    scratch_size=c_size_t,
    stream=c_void_p,
    handle=c_void_p,
    allocate_scratch=c_void_p,
    allocator=c_void_p,
)
RopeOptions = struct(
    size=c_size_t,
    pairing=c_int,
    rotation=c_void_p,
    per_pair=c_bool,
    positions=c_void_p,
    matrix=c_void_p,
)
Gradients = struct(
    size=c_size_t,
    **dict.fromkeys(["out", "sum", "x", "weight", "bias", "mask", "sink"], POINTER(Tensor)),
)

library = ctypes.CDLL(lw.info()["library"])
library.lw_last_error.restype = ctypes.c_char_p
library.lw_device_allocate.argtypes = c_void_p, Place, c_size_t, c_void_p
library.lw_device_free.argtypes = c_void_p, Place, c_void_p
for copy in library.lw_device_write, library.lw_device_read:
    copy.argtypes = c_void_p, Place, c_void_p, c_void_p, c_size_t


def last_error():
    return library.lw_last_error().decode()


def axes(axis):
    return c_uint64(1 << 32 + axis)


def sizes(values):
    return (c_int64 * len(values))(*values)


def sized(kind, **fields):
    """Points to a struct that begins with its size."""
    return ctypes.pointer(kind(ctypes.sizeof(kind), **fields))


def place(device):
    """Of a name such as "cuda:1"."""
    kind, _, index = device.partition(":")
    return Place(DEVICE_KINDS.index(kind), int(index or 0))


def tensor(device, address, shape, strides=None, dtype=np.float32):
    """The strides are in elements."""
    dtype, strides = DTYPES.index(np.dtype(dtype).name), strides and sizes(strides)
    return ctypes.pointer(Tensor(address, dtype, len(shape), sizes(shape), strides, place(device)))


def softmax_in_place(x, axis=-1, **context):
    return Status(library.lw_softmax(sized(Context, **context), x, axes(axis), None, x))


def allocate(device, size):
    """Returns the status and the address."""
    data = c_void_p()
    status = library.lw_device_allocate(None, place(device), size, ctypes.byref(data))
    return Status(status), data.value


def free(device, address):
    return Status(library.lw_device_free(None, place(device), address))


def write(device, address, values):
    status = library.lw_device_write(None, place(device), address, values.ctypes, values.nbytes)
    assert status == Status.OK, last_error()


def read(device, address, shape, dtype):
    values = np.empty(shape, dtype)
    status = library.lw_device_read(None, place(device), values.ctypes, address, values.nbytes)
    assert status == Status.OK, last_error()
    return values


def softmax_of_distant_rows(device, x, pitch, axis):
    """Of a matrix whose rows lie `pitch` elements apart, in memory that is otherwise untouched."""
    status, start = allocate(device, (len(x) - 1) * pitch * x.itemsize + x[0].nbytes)
    assert status == Status.OK, last_error()
    addresses = [start + row * pitch * x.itemsize for row in range(len(x))]
    for address, row in zip(addresses, x, strict=True):
        write(device, address, row)
    status = softmax_in_place(tensor(device, start, x.shape, (pitch, 1), x.dtype), axis)
    assert status == Status.OK, last_error()
    result = np.stack([read(device, address, x.shape[1], x.dtype) for address in addresses])
    assert free(device, start) == Status.OK
    return result
