"""The spellings of arguments that are not arrays, and signatures that tell the truth."""

import inspect
import subprocess
import sys
import typing

import ml_dtypes
import numpy as np
import pytest
from calls import assert_close, each, each_operator, sample

import lanewise as lw

X = sample(2, 4, 6)
COS, SIN = lw.rope_tables([[1]], 6)

# The required arguments of everything that can be called.
REQUIRED = {
    lw.softmax: [X],
    lw.log_softmax: [X],
    lw.logsumexp: [X],
    lw.mean_var: [X],
    lw.layer_norm: [X / 1000],  # small enough for eps to matter
    lw.rms_norm: [X / 1000],
    lw.add_layer_norm: [X / 1000, X / 1000],
    lw.add_rms_norm: [X / 1000, X / 1000],
    lw.group_norm: [X / 1000, 2],
    lw.rope: [X, COS, SIN],
    lw.rms_norm_rope: [X / 1000, None, COS, SIN],
    lw.rope_tables: [[1, 2], 6],
    lw._core.softmax_backward: [X, X, None],
    lw._core.log_softmax_backward: [X, X, None],
    lw._core.logsumexp_backward: [1.0, X],
    lw._core.mean_var_backward: [1.0, 2.0, X],
    lw._core.layer_norm_backward: [X, X / 1000],
    lw._core.rms_norm_backward: [X, X / 1000],
    lw._core.group_norm_backward: [X, X / 1000, 2],
    lw._core.rope_backward: [X, COS, SIN],
    lw.to_device: [X, "cpu"],
    lw.to_device(X, "cpu").as_strided: [[2], [4]],
    lw.set_num_threads: [0],
    lw.info: [],
    lw.Rotation: [6],
    lw.Rotation.from_matrix: [np.eye(2)],
    lw.Welford: [],
    lw.Welford().update: [X[..., :0]],
    lw.Welford().merge: [lw.Welford()],
    lw.Welford().update(X).variance: [],
    lw.Welford().update(X).rstd: [],
}
each_function = each("function", {function.__name__: function for function in REQUIRED})


def test_every_public_function_is_listed_here():
    names = set(lw.__all__) - {"__version__", "DeviceArray"}
    assert {getattr(lw, name) for name in names} <= set(REQUIRED)


@each_function
def test_the_documented_names_and_defaults_are_the_real_ones(function):
    bound = inspect.signature(function).bind(*REQUIRED[function])
    bound.apply_defaults()
    with np.printoptions(floatmode="unique"):
        expected = repr(function(*REQUIRED[function]))
        assert repr(function(**bound.arguments)) == expected
        assert repr(function(*bound.args, **bound.kwargs)) == expected


@each_function
def test_calls_that_do_not_fit_the_signature(function):
    bound = inspect.signature(function).bind(*REQUIRED[function])
    bound.apply_defaults()
    with pytest.raises(TypeError, match=f"takes.* {len(bound.args)} positional"):
        function(*bound.args, None)
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        function(*bound.args, colour=None)
    if REQUIRED[function]:
        with pytest.raises(TypeError, match=r"missing .*required .*argument"):
            function(*REQUIRED[function][:-1])
        with pytest.raises(TypeError, match="multiple values"):
            function(*REQUIRED[function], **bound.arguments)


def test_the_stubs_match_the_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "lanewise._core"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_keyword_built_at_run_time():
    assert_close(lw.softmax(X, **{"".join(["ax", "is"]): 0}), lw.softmax(X, 0))


@pytest.mark.parametrize(
    "axis",
    [0, -1, np.int8(1), np.uint64(2), np.array(1), (), (1,), (2, 0), [np.int64(-1), 1], None],
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_axis_means_what_it_does_in_numpy(axis, keepdims):
    expected = X.var(tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdims)
    assert_close(lw.mean_var(X, axis, keepdims=keepdims)[1], expected)


@each_operator
@pytest.mark.parametrize(
    "dtype", [float, "f2", "float32", np.float64, np.dtype("half"), ml_dtypes.bfloat16, "bfloat16"]
)
def test_dtype_in_any_spelling(operator, dtype):
    assert operator(X, dtype=dtype).dtype == np.dtype(dtype)


def test_numbers_may_be_numpy_scalars():
    assert_close(lw.softmax(X, scale=np.float16(2)), lw.softmax(2 * X))
    assert_close(lw.group_norm(X, np.uint8(2), eps=np.array(1e-5)), lw.group_norm(X, 2))


NORMS = {
    "layer_norm": lambda **affine: lw.layer_norm(X, **affine),
    "rms_norm": lambda **affine: lw.rms_norm(X, **affine),
    "add_layer_norm": lambda **affine: lw.add_layer_norm(X, X, **affine)[0],
    "add_rms_norm": lambda **affine: lw.add_rms_norm(X, X, **affine)[0],
    "group_norm": lambda **affine: lw.group_norm(X, 2, **affine),
    "rms_norm_rope": lambda weight=None: lw.rms_norm_rope(X, weight, COS, SIN),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(
    "value", [0, -1, 6, True, np.int64(1), np.array(2), (-1,), (1, 2), [6], range(1)], ids=repr
)
def test_integer_as_weight_or_bias_is_rejected(name, value):
    for parameter in ["weight"] if "rms" in name else ["weight", "bias"]:
        with pytest.raises(TypeError, match=f"^{parameter}: .* axis="):
            NORMS[name](**{parameter: value})


@each("norm", NORMS)
@pytest.mark.parametrize("weight", [2.0, np.float16(2), np.array(2.0)], ids=repr)
def test_float_is_a_weight(norm, weight):
    assert_close(norm(weight=weight), 2 * norm())


def test_type_hints_resolve():
    assert typing.get_type_hints(lw.softmax)["causal"] is bool
