"""No hidden copies, ordinary results, and no leaks."""

import contextlib
import gc
import mmap
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from allocations import peak_bytes
from calls import FLOAT_TYPES, OnlyDLPack, each, sample

import lanewise as lw


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@each(
    "view",
    {
        "dense": lambda a: a,
        "transposed": lambda a: a.T,
        "negative": lambda a: a[::-1, ::-1],
        "sliced": lambda a: a[::2, 2:],
        "unaligned": lambda a: (
            a.ravel().view(np.uint8)[1:][: a[1:].nbytes].view(a.dtype).reshape(-1, 256)
        ),
    },
)
def test_views_are_not_copied(view, dtype):
    x, other, out, total = (view(np.zeros((256, 256), dtype)) for _ in range(4))
    repeated = np.broadcast_to(other[0], x.shape)
    keep = np.ones(x.shape, bool)

    def calls():
        lw.softmax(x, mask=other, out=out)
        lw.log_softmax(x, mask=keep, out=x)
        lw.logsumexp(repeated, -1)
        lw.mean_var(x)
        lw.Welford(None).update(x)
        lw.add_layer_norm(x, total, other, repeated, out=out, sum_out=total)
        lw.group_norm(x, 2, out=out)
        lw.rms_norm_rope(x, other, other, repeated, out=out)

    assert peak_bytes(calls) < x.size // 4


def test_a_copy_would_be_seen():
    x = np.zeros((256, 256), np.int8)
    assert peak_bytes(lambda: lw.mean_var(x)) > x.size


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_positions_are_not_copied(dtype):
    x, positions, table = sample(65536, 2), np.zeros(65536, dtype), sample(1, 2)
    assert peak_bytes(lambda: lw.rope(x, table, table, positions=positions, out=x)) < 4096


@pytest.mark.parametrize("length", [1 << 14, 100_003, 1 << 22])
def test_large_results_are_aligned_and_ordinary(length):
    x = np.zeros(length, np.float32)
    results = [lw.layer_norm(x, bias=5.0) for _ in range(8)]
    assert {result.ctypes.data % 64 for result in results} == {0}

    result = results.pop()
    assert type(result) is np.ndarray
    assert result.flags.owndata
    for size in [3 * length, length, 10]:
        result.resize(size, refcheck=False)
        assert (result[:length] == 5).all()


def test_other_arrays_keep_numpys_allocator():
    multiarray = sys.modules.get("numpy._core.multiarray") or np.core.multiarray
    lw.softmax(sample(1 << 16))
    with pytest.raises(MemoryError):
        lw.softmax(np.broadcast_to(np.float32(0), (2**30, 2**30)))
    assert multiarray.get_handler_name() == "default_allocator"


def test_calls_leak_nothing_even_when_they_fail():
    x, table, integers = sample(4, 6), sample(1, 6), sample(4, 6, dtype=int)
    swapped, matrix, axis, blocks = x.astype(">f4"), sample(6, 6), [0, 1], [2, 4]
    rotation, stats, masked = lw.Rotation(6), lw.Welford().update(x), np.ma.array(x)
    large, there, unsigned = sample(1 << 14), lw.to_device(x, "cpu"), np.uint64([2**63])
    working = [
        lambda: lw.softmax(x, axis, mask=x > 1, dtype=np.float16),
        lambda: lw.log_softmax(integers, out=swapped),
        lambda: lw.softmax(x[1:], out=x[:-1]),
        lambda: lw.rms_norm(large),
        lambda: lw.mean_var(x.tolist()),
        lambda: lw.add_layer_norm(x, integers, table, table, stats=stats, return_stats=True),
        lambda: lw.rms_norm_rope(x, table, table, table, matrix, positions=[0]),
        lambda: lw.rope_tables([[1, 2]], 6, sections=blocks, rotation=rotation),
        lambda: lw.rope_tables([[1, 2]], 6, sections=blocks, rotation=rotation.matrix),
        lambda: pickle.loads(pickle.dumps(lw.Rotation(6, blocks=blocks))),
        lambda: pickle.loads(pickle.dumps(lw.Rotation.from_matrix(matrix))),
        lambda: pickle.loads(pickle.dumps(lw.Welford(axis).update(x))).mean,
        lambda: lw.Welford().merge(stats).rstd(),
        lambda: lw.softmax(OnlyDLPack(x)),
        lambda: lw.softmax(
            there.as_strided([3, 6], [24, 4]), out=there.as_strided([3, 6], [24, 4], 24)
        ),
        lambda: (repr(lw.to_device(x[:, ::2], "cpu")), there.strides, there.dtype, there.numpy()),
        lw.info,
    ]
    failing = [
        lambda: lw.softmax(x, colour=x),
        lambda: lw.softmax(integers, [0, 1000]),
        lambda: lw.softmax(x, [1000, x]),
        lambda: lw.softmax(x, mask=masked),
        lambda: lw.softmax(x, mask=matrix, out=swapped),
        lambda: lw.logsumexp(integers, dtype=complex),
        lambda: lw.add_layer_norm(x, integers, matrix, return_stats=True),
        lambda: lw.rope(x, table, table, matrix, positions=[1]),
        lambda: lw.rope(x, table, table, x),
        lambda: lw.rope(x, table, table, positions=unsigned),
        lambda: lw.Rotation(4, blocks=blocks),
        lambda: lw.Rotation(4, blocks=[2, x]),
        lambda: stats.update(matrix),
    ]

    def traced_after(rounds):
        for _ in range(rounds):
            for call in working:
                call()
            for call in failing:
                with contextlib.suppress(TypeError, ValueError, IndexError):
                    call()
                    pytest.fail("expected an exception")
        gc.collect()
        sys._clear_type_cache()  # which keeps the strings that attributes were asked for by
        return tracemalloc.get_traced_memory()[0]

    watched = [x, table, integers, swapped, matrix, axis, blocks, rotation, stats, masked, there]
    watched += [lw.Welford, lw.Rotation, np.dtype("f2"), np.dtype("f4"), np.dtype("f8")]
    rounds = 300
    tracemalloc.start()
    try:
        traced_after(rounds)
        references = [sys.getrefcount(thing) for thing in watched]
        growths = np.diff([traced_after(rounds) for _ in range(6)])
    finally:
        tracemalloc.stop()
    assert [sys.getrefcount(thing) for thing in watched] == references
    # A leak shows every time, unlike a cache or the test runner's threads. No object is smaller.
    assert min(growths) < 16 * rounds


def test_prepared_rotations_are_freed():
    """They are the C library's memory, which tracemalloc does not see."""

    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    x, matrix, repeats = sample(1, 256), sample(256, 256), 100
    before = resident_bytes()
    for _ in range(repeats):
        lw.Rotation.from_matrix(matrix)
        lw.rope(x, x, x, matrix)
    assert resident_bytes() - before < repeats * matrix.nbytes / 2
