"""RoPE by a dense matrix on tensor cores."""

import numpy as np
import pytest
from conformance import bounds, gradient_checks
from conformance.bounds import assert_same_bits
from conformance.checks import check
from conformance.devices import Device
from conformance.floats import BF16, F16, F32, F64
from conformance.layouts import DENSE, Layout
from conformance.rows import normal, tables
from emulated import MATRIX, RTX_3090, assert_kernels, assert_launched

import lanewise as lw

GPU = Device("cuda")
MISALIGNED = Layout(shift=1)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)], ids=["heads_first", "tokens_first"])
def test_many_rows_share_their_tables(emulator, rng, order):
    shape = (2 if emulator else 150, 5, 131, 64)
    x = Layout(order=order).place(normal(rng, shape, BF16))
    rotation = normal(rng, (64, 64), BF16)
    check(GPU, "rope", x, rotation=rotation, out=x, **tables(rng, (1, 1, 131, 64), BF16))
    assert_kernels(emulator, MATRIX)


@pytest.mark.parametrize("position", [4, -1, 2**32])
@pytest.mark.parametrize("dim", [32, 36])
def test_a_position_outside_the_table_gives_nan_on_tensor_cores(rng, dim, position):
    x = normal(rng, (3, dim), BF16)
    options = {"rotation": normal(rng, (dim, dim), BF16), **tables(rng, (4, dim), BF16)}
    for operator in GPU.rope, GPU.rope_backward:
        result = operator(x, positions=np.array([0, position, 3]), **options)
        assert np.isnan(result[1]).all()
        assert_same_bits(result[::2], operator(x[::2], positions=np.array([0, 3]), **options))


@pytest.mark.parametrize("matrix_dtype", [BF16, F16, F32])
@pytest.mark.parametrize(("dtype", "table_dtype"), [(BF16, BF16), (BF16, F32), (F16, F16)])
@pytest.mark.parametrize("dim", [16, 64, 72, 128, 136, 256])
def test_matrix(emulator, rng, dim, dtype, table_dtype, matrix_dtype):
    """The f32 output shows errors that rounding to 16 bits would hide."""
    x = normal(rng, (3, 7, dim), dtype)
    options = {
        "rotation": normal(rng, (dim, dim), matrix_dtype),
        **tables(rng, (1, 7, dim), table_dtype),
    }
    check(GPU, "rope", x, dtype=F32, **options)
    gradient_checks.check(GPU, "rope", {"x": DENSE.empty(x.shape, F32)}, out_gradient=x, **options)
    assert_kernels(emulator, MATRIX)


@pytest.mark.parametrize("kind", ["positive", "constant", "sparse"])
@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("dim", [16, 128, 136])
def test_matrix_whose_errors_do_not_cancel(rng, dim, dtype, kind):
    """Tensor cores truncate their sums, and a lone term shows all that a split loses."""
    x, cos, sin = (rng.uniform(0.5, 1, (32, dim)).astype(t) for t in (dtype, F32, F32))
    matrix = rng.uniform(1, 1.1, (dim, dim)).astype(F32) * (np.eye(dim) if kind == "sparse" else 1)
    if kind == "constant":  # every term of a sum is then truncated alike
        x, sin, matrix = (np.repeat(a[:, :1], dim, 1) for a in (x, sin, matrix))
        matrix = matrix.T.copy()
    options = {"rotation": matrix, "cos": 0 * cos, "sin": sin}
    check(GPU, "rope", x, dtype=F32, **options)
    gradient_checks.check(GPU, "rope", {"x": DENSE.empty(x.shape, F32)}, out_gradient=x, **options)


@pytest.mark.parametrize(
    ("dtype", "x_scale", "sin_scale", "matrix_scale"),
    [
        (BF16, 1e30, 1, 1e-37),
        (BF16, 1e-33, 1, 1e6),
        (BF16, 1e-17, 1e-17, 1),
        (BF16, 1e-20, 1e25, 1e10),
        (BF16, 1e30, 1, 1e5),
        (F16, 1e-3, 1, 1e33),
    ],
)
def test_matrix_at_the_ends_of_the_range(rng, dtype, x_scale, sin_scale, matrix_scale):
    x, sin = normal(rng, (8, 32), dtype, x_scale), normal(rng, (8, 32), F32, sin_scale)
    options = {"rotation": normal(rng, (32, 32), F32, matrix_scale), "cos": 0 * sin, "sin": sin}
    check(GPU, "rope", x, dtype=F32, **options)
    gradient_checks.check(GPU, "rope", {"x": DENSE.empty(x.shape, F32)}, out_gradient=x, **options)


@pytest.mark.parametrize("layout", [MISALIGNED, Layout(step=2), Layout(flipped=(1, 3))], ids=str)
def test_matrix_in_any_layout_gives_the_same_bits(rng, layout):
    x, matrix = normal(rng, (2, 3, 2, 3, 40), BF16), normal(rng, (40, 40), F32)
    cos, sin = tables(rng, (2, 1, 1, 3, 40), BF16).values()
    expected = check(GPU, "rope", x, cos=cos, sin=sin, rotation=matrix)
    out = layout.empty(x.shape, BF16)
    GPU.rope(*map(layout.place, (x, cos, sin)), matrix, out=out)
    assert_same_bits(out, expected)


def test_matrix_that_exceeds_shared_memory(emulator, rng):
    """Its columns are then loaded in strips for each round of tiles."""
    x = normal(rng, (200 if emulator else 40000, 200), BF16)
    options = {"rotation": normal(rng, (200, 200), F32), **tables(rng, (1, 200), BF16)}
    check(Device(RTX_3090) if emulator else GPU, "rope", x, **options)
    assert_launched(emulator, lambda launch: launch.kernel == MATRIX and launch.visits > 1)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("matrix_dtype", [BF16, F16, F32, F64])
@pytest.mark.parametrize("dtype", [BF16, F16, F32, F64])
def test_matrix_in_device_memory(emulator, rng, dtype, matrix_dtype, order):
    x, (cos, sin) = normal(rng, (5, 40), dtype), tables(rng, (1, 40), dtype).values()
    matrix = Layout(order=order).place(normal(rng, (40, 40), matrix_dtype))
    operands = [lw.to_device(array, "cuda") for array in (x, cos, sin, matrix)]
    out = lw.to_device(x, "cuda")
    wait_count = emulator and emulator.waits()
    lw.rope(*operands, out=out)
    assert wait_count == (emulator and emulator.waits())
    bounds.rope(dtype, x, cos, sin, rotation=matrix).check(out.numpy())
    call = {"out_gradient": x, "cos": cos, "sin": sin, "rotation": matrix}
    expected = gradient_checks.expect("rope", {"x": x}, **call)
    expected["x"].check(lw._core.rope_backward(*operands).numpy())
