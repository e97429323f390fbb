"""The Welford object: its shapes, its empty state, its copies and its refusals."""

import copy
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import assert_close, each, sample

import lanewise as lw

X = sample(3, 4, 10)


def assert_has_seen(welford, x, axis=-1):
    x = x.astype(np.float64)
    variance = x.var(axis, keepdims=True)
    assert welford.count == x.size // variance.size
    assert_close(welford.mean, x.mean(axis, keepdims=True))
    assert_close(welford.m2, variance * welford.count)
    assert_close(welford.variance(), variance)
    assert_close(welford.variance(1), x.var(axis, ddof=1, keepdims=True))
    assert_close(welford.rstd(0.5), 1 / np.sqrt(variance + 0.5))


@pytest.mark.parametrize("axis", [-1, (0, 2), None])
def test_update_and_merge_chain(axis):
    first, second = lw.Welford(axis), lw.Welford(axis)
    assert first.update(X[..., :1]).update(X[..., 1:4].astype(np.float16)) is first
    assert first.merge(second.update(X[..., 4:])) is first
    assert_has_seen(first, X, axis)
    assert_has_seen(second, X[..., 4:], axis)


def test_merging_with_itself_counts_each_value_twice():
    welford = lw.Welford().update(X)
    assert_has_seen(welford.merge(welford), np.concatenate([X, X], -1))


def test_an_empty_one_merges_on_either_side():
    full = lw.Welford().update(X)
    assert_has_seen(full.merge(lw.Welford()), X)
    assert_has_seen(lw.Welford().merge(full).update(X), np.concatenate([X, X], -1))
    assert_has_seen(full, X)
    assert lw.Welford().merge(lw.Welford()).count == 0


def test_reading_an_empty_one():
    with pytest.raises(ValueError, match="is empty"):
        lw.Welford().variance()
    assert np.isnan(lw.Welford().update(X[..., :0]).mean).all()


@each("duplicate", {"copy": copy.copy, "pickle": lambda w: pickle.loads(pickle.dumps(w))})
def test_a_duplicate_is_exact_and_independent(duplicate):
    original = lw.Welford([0, -1]).update(X / 7)
    twin = duplicate(original)
    assert twin.axis == (0, -1)
    assert (twin.mean == original.mean).all()
    assert (twin.m2 == original.m2).all()
    twin.update(X)
    assert_has_seen(original, X / 7, (0, -1))
    assert repr(duplicate(lw.Welford(1))) == "<Welford axis=1 count=0>"


@pytest.mark.parametrize("state", [(1, 0.0), (1, np.ones((3, 2))), (-1, np.ones((4, 2)))])
def test_a_damaged_pickle_is_refused(state):
    with pytest.raises(ValueError, match=r"moments|count"):
        lw.Welford().__setstate__(state)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda w: w.update(X[:2]), "chunk: has size 2 on axis 0; expected 3"),
        (lambda w: w.update(X[0]), "chunk: has 2 dimensions; expected 3"),
        (lambda w: w.merge(lw.Welford().update(X[:, :1])), "other: has size 1 on axis 1"),
        (lambda w: w.merge(lw.Welford(0).update(X)), "other: was gathered with axis=0"),
        (lambda w: lw.layer_norm(X[:1], stats=w), "x: has size 1 on axis 0"),
        (lambda w: w.rstd(-1), "eps: "),
    ],
)
def test_misuse_changes_nothing(misuse, message):
    welford = lw.Welford().update(X)
    with pytest.raises(ValueError, match=f"^{message}"):
        misuse(welford)
    assert_has_seen(welford, X)


def test_layer_norm_returns_stats_that_it_takes_back():
    out, stats = lw.layer_norm(X, axis=(2, 1), return_stats=True)
    assert_has_seen(stats, X, (1, 2))
    chunk, again = lw.layer_norm(X[..., :3], axis=(-2, -1), stats=stats, return_stats=True)
    assert_close(chunk, out[..., :3])
    assert again is not stats
    assert_has_seen(again, X, (1, 2))


def test_add_layer_norm_returns_the_stats_of_the_sum():
    _, total, stats = lw.add_layer_norm(X, X, return_stats=True)
    assert_has_seen(stats, total)


# ---- Threads and processes -----------------------------------------------------------------------

# Large enough for a call to release the GIL. In each row, half of the values are 0 and half are 2.
CHUNK = np.tile(np.float32([0, 2]), (1 << 15, 1))


def run_in_threads(*functions, repeat_count=100):
    def repeat(function):
        for _ in range(repeat_count):
            function()

    with ThreadPoolExecutor(len(functions)) as executor:
        list(executor.map(repeat, functions))


@pytest.mark.parametrize("axis", [-1, None])
def test_concurrent_updates_and_merges_are_all_counted(axis):
    welford, other = lw.Welford(axis), lw.Welford(axis).update(CHUNK)
    run_in_threads(*[lambda: welford.update(CHUNK), lambda: welford.merge(other)] * 2)
    assert welford.count == 400 * other.count
    assert (welford.mean == 1).all()
    assert (welford.m2 == welford.count).all()


@each(
    "read_variance",
    {
        "variance": lambda w: w.variance(),
        "stats": lambda w: lw.layer_norm(CHUNK, stats=w, eps=0) ** -2,
        "merge": lambda w: lw.Welford().merge(w).variance(),
        "pickle": lambda w: pickle.loads(pickle.dumps(w)).variance(),
    },
)
def test_reads_during_updates_see_a_consistent_state(read_variance):
    welford = lw.Welford().update(CHUNK)

    def check_variance():
        np.testing.assert_allclose(read_variance(welford), 1, rtol=1e-6)

    run_in_threads(lambda: welford.update(CHUNK), check_variance)


def test_opposite_merges_do_not_deadlock():
    first, second = lw.Welford().update(CHUNK), lw.Welford().update(CHUNK)
    run_in_threads(lambda: first.merge(second), lambda: second.merge(first), repeat_count=20)
    assert (first.variance() == 1).all()
    assert (second.variance() == 1).all()


def test_out_of_band_pickle_is_a_snapshot():
    welford, buffers = lw.Welford().update(X), []
    header = pickle.dumps(welford, 5, buffer_callback=buffers.append)
    welford.update(X + 100)
    assert_has_seen(pickle.loads(header, buffers=buffers), X)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_during_an_update_gives_an_error_or_a_consistent_state():
    welford, stop = lw.Welford().update(CHUNK), threading.Event()

    def update_until_stopped():
        while not stop.is_set():
            welford.update(CHUNK)

    def check_in_child():
        try:
            return (welford.variance() == 1).all()
        except RuntimeError as error:
            return "forked during an update" in str(error)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(update_until_stopped)
        try:
            for _ in range(10):
                if (pid := os.fork()) == 0:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)
                    os._exit(0 if check_in_child() else 1)
                assert os.waitpid(pid, 0)[1] == 0
        finally:
            stop.set()
