"""The suite's own tools must be able to fail."""

import numpy as np
import pytest

from . import bounds
from .floats import BF16, F16, F32, F64, round_to
from .layouts import Layout, taken


@pytest.mark.parametrize(
    ("dtype", "unit", "allowed"),
    [(F32, 2.0**-24, 16), (F64, 2.0**-53, 16), (F16, 2.0**-11, 1), (BF16, 2.0**-8, 1)],
)
def test_a_softmax_may_be_off_by_its_bound_and_no_more(dtype, unit, allowed):
    expected = bounds.softmax(dtype, np.zeros(2, dtype))
    expected.check(np.array([0.5, 0.5 + allowed * unit]).astype(dtype))
    with pytest.raises(AssertionError):
        expected.check(np.array([0.5, 0.5 + (allowed + 1) * unit]).astype(dtype))


@pytest.mark.parametrize(
    ("value", "error", "actual"),
    [
        (1, 0.5, np.nan),
        (np.nan, 0.5, 1),
        (np.inf, np.inf, 3e38),
        (-np.inf, 0, np.inf),
        (1e38, 1e30, np.inf),
        (0, 0, 1e-45),
        (2e-38, 1e-44, 0),
    ],
)
def test_special_values_are_told_apart(value, error, actual):
    with pytest.raises(AssertionError):
        bounds.Expected(np.array([value], F64), error, F32).check(np.array([actual], F32))


def test_a_finite_mask_does_not_loosen_the_rest_of_its_row():
    expected = bounds.softmax(F32, np.zeros(3, F32), mask=np.array([0, 0, -3e38], F32))
    assert expected.error.max() < 2.0**-19


def test_rounding_happens_once():
    just_past_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    assert round_to(just_past_a_tie, BF16).astype(F64) == 1 + 2.0**-7


def test_a_write_into_a_gap_is_seen():
    out = Layout(step=2, at_end=False).empty((3,), F32)
    out.base[4] = 0
    with pytest.raises(AssertionError, match="outside the output"):
        taken(out)
