"""Calls the C library through ctypes alone, as a binding for any other language would."""

import argparse
import ctypes
import math
from importlib.metadata import files

LW_F32 = 0


class Tensor(ctypes.Structure):
    """lw_tensor. Fields that are left out are zero, which means dense, f32 and on the CPU."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("device_kind", ctypes.c_int),
        ("device_index", ctypes.c_int32),
    )


def axis(index: int) -> ctypes.c_uint64:
    """LW_AXIS."""
    return ctypes.c_uint64(1 << (32 + index))


def installed_library() -> str:
    return next(str(f.locate()) for f in files("lanewise") or () if "liblanewise" in f.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", help="liblanewise.so; by default the package's own")
    lw = ctypes.CDLL(parser.parse_args().library or installed_library())
    lw.lw_last_error.restype = ctypes.c_char_p

    rows = [[1.0, 2.0, 3.0], [1001.0, 1002.0, 1003.0]]
    values = (ctypes.c_float * 6)(*rows[0], *rows[1])
    x = ctypes.byref(Tensor(ctypes.addressof(values), LW_F32, 2, (ctypes.c_int64 * 2)(2, 3)))

    # In place, with the default context and options.
    if lw.lw_softmax(None, x, axis(-1), None, x) != 0:
        raise RuntimeError(lw.lw_last_error().decode())

    for i, row in enumerate(rows):
        found = values[3 * i : 3 * i + 3]
        print(f"softmax({row}) = {[round(p, 4) for p in found]}")
        for logit, p in zip(row, found, strict=True):
            assert math.isclose(p, 1 / sum(math.exp(z - logit) for z in row), rel_tol=1e-5)


if __name__ == "__main__":
    main()
