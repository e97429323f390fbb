"""Arrays as people bring them, as inputs and as `out`."""

import ml_dtypes
import numpy as np
import pytest
from calls import (
    FLOAT_TYPES,
    OnlyDLPack,
    assert_close,
    each,
    each_elementwise,
    each_operator,
    sample,
)

import lanewise as lw


def unaligned(x):
    view = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def packed_field(x):
    """Its strides are no multiple of the item size."""
    records = np.zeros(x.shape, [("flag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def byte_swapped(x):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder())


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


WRITABLE_FORMS = {
    "fortran": np.asfortranarray,
    "negative": lambda x: np.flip(np.flip(x).copy()),
    "every-second": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "unaligned": unaligned,
    "packed-field": packed_field,
    "byte-swapped": byte_swapped,
}


@each_operator
@each("form", WRITABLE_FORMS | {"read-only": read_only})
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_input_gives_the_result_of_a_clean_array(operator, form, dtype):
    x = sample(3, 4, 6, dtype=dtype)
    assert_close(operator(form(x)), operator(x))


@each_elementwise
@each("form", WRITABLE_FORMS)
@pytest.mark.parametrize("in_place", [False, True])
def test_out_is_written_and_returned(operator, form, in_place):
    x = sample(3, 4, 6)
    expected = operator(x)
    out = form(x if in_place else np.zeros_like(x))
    assert operator(out if in_place else x, out=out) is out
    assert_close(out.astype(np.float32), expected)


@each_operator
def test_zero_strides(operator):
    x = np.broadcast_to(sample(4, 6), (3, 4, 6))
    assert_close(operator(x), operator(x.copy()))
    assert operator(x).flags.c_contiguous


@each_elementwise
def test_memory_mapped_files(operator, tmp_path):
    x = sample(3, 4, 6)
    x.tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", x.dtype, "r", shape=x.shape)
    out = np.memmap(tmp_path / "out", x.dtype, "w+", shape=x.shape)
    assert operator(mapped, out=out) is out
    assert_close(out, operator(x))
    assert type(operator(mapped)) is np.ndarray


@each_operator
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", ">i4", "u4", "i8", "u8", "longlong"])
def test_integers_and_booleans_give_float64(operator, dtype):
    x = sample(3, 4, 6, dtype=dtype)
    assert_close(operator(x), operator(x.astype(np.float64)))


@each_operator
def test_lists(operator):
    x = sample(3, 4, 6, dtype=np.float64)
    assert_close(operator(x.tolist()), operator(x))


@each_operator
def test_an_array_that_offers_only_dlpack(operator):
    x = sample(3, 4, 12)[..., ::2]
    assert_close(operator(OnlyDLPack(x)), operator(x))


def test_other_operands_may_be_lists_and_scalars():
    x = sample(2, 2)
    assert_close(lw.softmax(x, mask=[True, False]), np.float32([[1, 0], [1, 0]]))
    assert_close(lw.softmax(x, mask=[-np.inf, 0.0]), np.float32([[0, 1], [0, 1]]))
    assert_close(lw.softmax(x, mask=True), lw.softmax(x))
    assert_close(lw.logsumexp(x, 1, mask=2.0), lw.logsumexp(x, 1) + 2)
    assert_close(lw.layer_norm(x, [2, 3], 1.0), lw.layer_norm(x) * np.float32([2, 3]) + 1)


@pytest.mark.parametrize("x", [3, 3.0, np.float64(3), np.array(3.0)])
@pytest.mark.parametrize("axis", [-1, 0, (), None])
def test_zero_dimensions_give_scalars(x, axis):
    results = [lw.softmax(x, axis), lw.logsumexp(x, axis), *lw.mean_var(x, axis)]
    assert results == [1, 3, 3, 0]
    assert {type(result) for result in results} == {np.float64}


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_full_reduction_is_a_scalar_unless_out_is_given(dtype):
    assert type(lw.logsumexp(sample(2, 3), dtype=dtype)) is dtype
    out = np.zeros((), dtype)
    assert lw.logsumexp([2.0], out=out) is out
    assert out == 2


@each_operator
def test_empty(operator):
    assert operator(sample(0, 4, 6)).shape[:2] == (0, 4)


@each_operator
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0), (1, 3, 0, 2)])
def test_results_are_dense_in_the_stride_order_of_x(operator, order):
    x = sample(4, 8, 12, 16)[::2, ::-2, ::2, ::2].transpose(order)
    result = operator(x)
    like_x = np.empty_like(x if result.ndim == x.ndim else x[..., 0])
    assert result.strides == like_x.strides


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "i4", "u4", "i8", "u8", "longlong"])
def test_positions_of_any_integer_type(dtype):
    x, positions = sample(3, 8), np.array([4, 0, 2], dtype)
    cos, sin = lw.rope_tables(range(5), 8)
    assert_close(
        lw.rope(x, cos, sin, positions=positions), lw.rope(x, *lw.rope_tables(positions, 8))
    )


@each_elementwise
@each(
    "overlapping",
    {
        "shifted": lambda buffer: buffer[1:],
        "reversed": lambda buffer: buffer[:-1, :, ::-1],
        "transposed": lambda buffer: buffer[:-1].swapaxes(0, 1),
    },
)
def test_an_out_that_overlaps_x(operator, overlapping):
    buffer = sample(5, 4, 6)
    x, out = buffer[:-1], overlapping(buffer)
    expected = operator(x.copy())
    assert operator(x, out=out) is out
    assert_close(out, expected)


def test_an_out_that_overlaps_the_weight():
    x, out = sample(4, 6), sample(4, 6) + 1
    expected = lw.rms_norm(x, out[0].copy())
    assert_close(lw.rms_norm(x, out[0], out=out), expected)


def test_the_residual_is_added_once_when_out_overlaps():
    buffer, residual = sample(5, 6), sample(4, 6) + 1
    expected, expected_sum = lw.add_rms_norm(buffer[:-1], residual)
    lw.add_rms_norm(buffer[:-1], residual, out=buffer[1:], sum_out=residual)
    assert_close(buffer[1:], expected)
    assert_close(residual, expected_sum)


@pytest.mark.parametrize("dtype", ["f4", ">f4"])
@pytest.mark.parametrize("add_norm", [lw.add_layer_norm, lw.add_rms_norm])
@each(
    "make_sum_out",
    {
        "same": lambda buffer: buffer[:4],
        "shifted": lambda buffer: buffer[3:],
        "reversed": lambda buffer: buffer[3::-1],
        "other_type": lambda buffer: buffer.view("f2")[:4, :6],
    },
)
def test_outputs_that_overlap_each_other_are_rejected(make_sum_out, add_norm, dtype):
    x, buffer = sample(4, 6), np.zeros((7, 6), dtype)
    with pytest.raises(ValueError, match=r"^sum_out: overlaps out"):
        add_norm(x, x, out=buffer[:4], sum_out=make_sum_out(buffer))
    assert not buffer.any()


@each_elementwise
@pytest.mark.parametrize("dtype", ["f4", ">f4"])
@pytest.mark.parametrize("strides", [(0, 24, 4), (96, 24, 0), (96, 20, 4), (48, 12, 2)], ids=str)
def test_out_with_internal_overlap_is_rejected(operator, strides, dtype):
    buffer = np.zeros(48, dtype)
    with pytest.raises(ValueError, match=r"^out: has internal overlap"):
        operator(sample(2, 4, 6), out=np.ndarray((2, 4, 6), dtype, buffer, strides=strides))
    assert not buffer.any()


def test_overlapping_device_arrays_are_rejected_as_outputs():
    x, out = lw.to_device(sample(4, 6), "cpu"), lw.to_device(np.zeros((4, 6), "f4"), "cpu")
    with pytest.raises(ValueError, match=r"^sum_out: overlaps out"):
        lw.add_rms_norm(x, x, out=out, sum_out=out)
    with pytest.raises(ValueError, match=r"^out: has internal overlap"):
        lw.logsumexp(x, -1, out=out.as_strided([4], [0]))
    assert not out.numpy().any()


@pytest.mark.parametrize("dtype", ["f4", ">f4"])
def test_interleaved_outputs_that_overlap_only_the_input_are_accepted(dtype):
    buffer = sample(4, 12, dtype=dtype)
    x = buffer[:, :6]
    expected = lw.add_rms_norm(x, x)
    results = lw.add_rms_norm(x, x, out=buffer[:, ::2], sum_out=buffer[:, 1::2])
    assert_close(np.float32(results), np.float32(expected))


@pytest.mark.parametrize(
    ("x_type", "residual_type", "sum_type"),
    [
        (np.float16, np.float16, np.float16),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (np.float16, ml_dtypes.bfloat16, np.float32),
        (ml_dtypes.bfloat16, np.float32, np.float32),
        (np.float64, np.float16, np.float64),
        (np.float32, np.int8, np.float64),
    ],
)
@pytest.mark.parametrize("add_norm", [lw.add_layer_norm, lw.add_rms_norm])
def test_the_sum_has_the_wider_type(add_norm, x_type, residual_type, sum_type):
    out, total = add_norm(sample(2, 4, dtype=x_type), sample(2, 4, dtype=residual_type))
    assert out.dtype == x_type
    assert_close(total, (2 * sample(2, 4)).astype(sum_type))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_statistics_have_at_least_32_bits(dtype):
    x = sample(2, 4, dtype=dtype)
    results = [lw.logsumexp(x, 1), *lw.mean_var(x, 1)]
    assert {r.dtype.type for r in results} == {np.float64 if dtype is np.float64 else np.float32}
