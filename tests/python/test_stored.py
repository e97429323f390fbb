"""Pickles written by release 0.2.0 load with their values. tests/stored/write.py wrote them."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from calls import assert_close

import lanewise as lw

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/0.2.0"
VALUES = np.arange(24).reshape(2, 3, 4) ** 2 / 8


def load_pickle(name):
    return pickle.loads((STORED_DIRECTORY / f"{name}.pickle").read_bytes())


def test_welford():
    welford = load_pickle("welford")
    assert (welford.axis, welford.count) == ((0, 2), 8)
    np.testing.assert_allclose(welford.mean, VALUES.mean((0, 2), keepdims=True), 1e-14)
    np.testing.assert_allclose(welford.variance(), VALUES.var((0, 2), keepdims=True), 1e-14)
    welford.update(-VALUES)
    np.testing.assert_allclose(welford.m2, 2 * (VALUES**2).sum((0, 2), keepdims=True), 1e-14)


def test_empty_welford():
    welford = load_pickle("welford_empty")
    assert (welford.axis, welford.count) == ((0, 2), 0)
    assert welford.update(VALUES).count == 8


def test_welford_keeps_the_low_part_of_its_mean():
    normalised = lw.layer_norm([2.0**52], stats=load_pickle("welford_large_mean"), eps=0)
    np.testing.assert_allclose(normalised, [-np.sqrt(2)], 1e-14)


def test_welford_keeps_its_exponent():
    welford = load_pickle("welford_scaled")
    np.testing.assert_allclose([welford.mean, welford.rstd(0)], [[1e300], [0.5e-300]], 1e-14)


def test_welford_of_device_arrays():
    assert_close(load_pickle("welford_device").mean.numpy(), VALUES.mean((0, 2), keepdims=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("half", [-5, -6, -7, -8, 1, 2, 3, 4]),
        ("blocks", [-2, 1, -6, -7, -8, 3, 4, 5]),
        ("partial", [1, 2, -4, -6, 3, 5, 7, 8]),
        ("permutation", [-2, 1, -4, 3, -6, 5, -8, 7]),
        ("dense", [21 + column * 36 / 64 for column in range(8)]),
    ],
)
def test_rotation(name, expected):
    rotation = load_pickle(f"rotation_{name}")
    cos, sin = np.zeros(rotation.length), np.ones(rotation.length)
    assert lw.rope(np.arange(1, 9), cos, sin, rotation).tolist() == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("device_array", VALUES.astype(np.float32)),
        ("device_array_view", VALUES[0, :, 1::2].astype(np.float32)),
        ("device_array_bf16", np.array([1.5, -2], ml_dtypes.bfloat16)),
    ],
)
def test_device_array(name, expected):
    array = load_pickle(name)
    assert array.device == "cpu"
    np.testing.assert_array_equal(array.numpy(), expected, strict=True)
