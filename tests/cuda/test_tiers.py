"""Every operator in every tier of the staged kernel, at sizes that suit an emulator.

The emulator also shows that each case took the tier that it is named after.
"""

import numpy as np
import pytest
from conformance import gradient_checks
from conformance.bounds import assert_same_bits
from conformance.checks import NORMS, ROW_OPERATORS, SOFTMAXES, STATISTICS, check, check_rows, run
from conformance.devices import Device
from conformance.floats import BF16, F32, F64
from conformance.gradient_checks import FROM_OUTPUT, call_on, room, usual_call
from conformance.layouts import ACROSS, ALONG, DENSE, Layout
from conformance.reference import Rotation
from conformance.rows import hard_rows, normal, tables, usual_options
from emulated import H100, RTX_3090, STAGED, Emulator, assert_launched

GPU = Device("cuda")
REDUCE_PHASE, ALIGNED_RUNS = 1, 4
MISALIGNED = ALONG.but(shift=1)

other_gpus = pytest.mark.skipif(not Emulator.find(), reason="needs the emulator's other GPUs")


def in_one_block(launch):
    return launch.cluster == 1 and launch.phase == 0


# A tier that spans only a factor of two has several lengths, of which an operator takes one.
TIERS = {
    "thread": (700, [8], MISALIGNED, lambda k: k.team == 1 and k.tile_rows > 32),
    "thread_odd": (700, [11], ALONG, lambda k: k.team == 1 and k.tile_rows > 32),
    "part_of_a_warp": (150, [201], ALONG, lambda k: 1 < k.team < 32),
    "warp": (12, [383, 767, 1535, 3071], ALONG, lambda k: k.team == 32),
    "block": (14, [3101], ALONG, lambda k: k.team == k.threads > 32 and in_one_block(k)),
    "cluster": (2, [25001], ALONG, lambda k: 1 < k.cluster < 16),
    "largest_cluster": (1, [100001, 200001], ALONG, lambda k: k.cluster == 16),
    "slices": (1, [524301], ALONG, lambda k: k.phase == REDUCE_PHASE),
    "strided": (256, [19], ACROSS, lambda k: k.tile_rows >= 16 and in_one_block(k)),
    "strided_odd": (131, [100], ACROSS, lambda k: k.tile_rows >= 16 and in_one_block(k)),
    "strided_cluster": (40, [1600], ACROSS, lambda k: k.tile_rows >= 16 and k.cluster > 1),
    "strided_slices": (9, [65601], ACROSS, lambda k: k.tile_rows > 1 and k.phase == REDUCE_PHASE),
}


def cases(operators):
    """The long rows take the two types in turn."""
    for i, operator in enumerate(operators):
        for j, (tier, (rows, lengths, *_)) in enumerate(TIERS.items()):
            for dtype in (F32, BF16) if rows * max(lengths) < 1e5 else [(F32, BF16)[(i + j) % 2]]:
                yield operator, tier, dtype


@pytest.mark.parametrize(("operator", "tier", "dtype"), list(cases(ROW_OPERATORS)))
def test_forward(emulator, rng, operator, tier, dtype):
    rows, lengths, regime, is_tier = TIERS[tier]
    for shape in ((rows, length) for length in lengths):
        options = usual_options(rng, operator, shape, dtype)
        check_rows(GPU, operator, normal(rng, shape, dtype, 2, 1), [regime], **options)
    assert_launched(emulator, is_tier)


@pytest.mark.parametrize(
    ("route", "tier", "dtype"), list(cases(SOFTMAXES + FROM_OUTPUT + NORMS + STATISTICS))
)
def test_backward(emulator, rng, route, tier, dtype):
    rows, lengths, regime, is_tier = TIERS[tier]
    for shape in ((rows, length) for length in lengths):
        gradient_checks.check_rows(GPU, regimes=[regime], **usual_call(rng, route, shape, dtype))
    assert_launched(emulator, is_tier)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("operator", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
@pytest.mark.parametrize(
    "clusters", [True, pytest.param(False, marks=other_gpus)], ids=["cluster", "slices"]
)
def test_hard_rows_survive_a_merge(emulator, rng, clusters, operator, dtype):
    """A strided row is cut the soonest."""
    gpu = GPU if clusters else Device(RTX_3090)
    names, x = hard_rows(rng, operator, 2100, dtype)
    check_rows(gpu, operator, x, [ACROSS], names)
    gradient_checks.check_rows(gpu, regimes=[ACROSS], names=names, **call_on(rng, operator, x))
    assert_launched(emulator, lambda k: k.cluster > 1 if clusters else k.phase == REDUCE_PHASE)


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize(
    ("channels", "pixels"), [(2, 37), (3, 5), (7, 470), (10, 331), (20, 9), (30, 9), (40, 401)]
)
def test_short_runs_move_in_chunks(emulator, rng, channels, pixels, dtype):
    """Channels-last GroupNorm. The longer rows are several slices."""
    layout, shape = Layout(order=(0, 2, 1)), (2, 8 * channels, pixels)
    x, g = (layout.place(normal(rng, shape, dtype, 2, 1)) for _ in range(2))
    weight, bias = normal(rng, (2, shape[1]), dtype)
    operands = {"x": x, "weight": weight, "bias": bias}
    check(GPU, "group_norm", groups=8, out=layout.empty(shape, dtype), **operands)
    assert_launched(emulator, lambda k: k.x_route == ALIGNED_RUNS)
    gradient_checks.check(
        GPU, "group_norm", room(layout, operands), out_gradient=g, groups=8, **operands
    )


@pytest.mark.parametrize("length", [40000, 40001, 530000])
def test_a_gradient_is_ignored_where_another_slice_makes_the_probability_zero(length):
    x, g = np.full((1, length), -200, F32), np.full((1, length), np.nan, F32)
    x[0, -2:], g[0, -2:] = 0, [1, 3]
    result = GPU.softmax_backward(g, x, None)[0]
    assert result[0].tolist() == [0] * (length - 2) + [-0.5, 0.5]


def test_a_cluster_whose_last_slice_is_empty(emulator, rng):
    """Sixteen slices of whole chunks, 112 columns each, cover these with one to spare."""
    gradient_checks.check_rows(
        GPU, regimes=[ACROSS], **usual_call(rng, "layer_norm", (40, 1600), BF16)
    )
    assert_launched(emulator, lambda k: k.cluster == 16)


def test_the_most_bytes_for_a_column_on_the_least_shared_memory(emulator, rng):
    x = ACROSS.layout.place(normal(rng, (40, 70), BF16))
    g, weight, bias, other = (ACROSS.layout.place(a) for a in normal(rng, (4, 40, 70), F64))
    gradient_checks.check(
        Device(RTX_3090) if emulator else GPU,
        "layer_norm",
        room(ACROSS.layout, {"x": g, "weight": weight, "bias": bias}),
        out_gradient=g,
        x=x,
        weight=weight,
        bias=bias,
        sum_gradient=other,
    )


def test_a_sum_of_many_equal_terms_does_not_drift(emulator, rng):
    x, weight = normal(rng, enough(emulator, 20000, 32), F32), np.ones(32, F32)
    operands = {"x": x, "weight": weight, "bias": weight}
    g = np.broadcast_to(rng.uniform(1, 2, 32).astype(F32), x.shape)
    gradient_checks.check(GPU, "layer_norm", room(DENSE, operands), out_gradient=g, **operands)


def revisits(launch):
    return launch.kernel == STAGED and launch.visits > 1


def enough(emulator, count, *others):
    """A shape with several tiles for each block: on the emulator's 2 multiprocessors, or on 132."""
    return (count if emulator else 66 * count, *others)


# A size of 0 is x's.
BROADCASTS = {
    "rows": ((90, 8, 200), -1, (1, 1, 200), (1, 1, 200), Layout(shift=1)),
    "batches": ((3, 301, 260), -1, (0, 1, 260), (0, 1, 260), DENSE),
    "each_its_own": ((5, 140, 260), -1, (1, 1, 260), (0, 1, 260), DENSE),
    "cluster": ((9, 2, 14000), -1, (1, 1, 14000), (1, 2, 1), DENSE),
    "strided": ((3, 40, 2001), 1, (1, 40, 1), (1, 40, 1), DENSE),
    "transposed": ((7, 130, 256), -1, (1, 130, 256), (1, 130, 1), Layout(order=(1, 0, 2))),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_a_block_keeps_weights_and_sums_gradients_over_its_tiles(emulator, rng, name):
    shape, axis, *affine, layout = BROADCASTS[name]
    shape = enough(emulator, *shape)
    x, g = (layout.place(normal(rng, shape, F32)) for _ in range(2))
    weight, bias = (normal(rng, (first or shape[0], *rest), F32) for first, *rest in affine)
    operands = {"x": x, "weight": weight, "bias": bias}
    check(GPU, "layer_norm", axis=axis, **operands)
    gradient_checks.check(
        GPU, "layer_norm", room(layout, operands), out_gradient=g, axis=axis, **operands
    )
    assert_launched(emulator, revisits)


ROTATIONS = {
    "half": Rotation(128),
    "interleaved": Rotation(128, "interleaved"),
    "partial": Rotation(128, "interleaved", start=64, output="half"),
    "blocks": Rotation(128, blocks=(44, 44, 40)),
}


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)], ids=["heads_first", "tokens_first"])
@pytest.mark.parametrize("kind", ROTATIONS)
@pytest.mark.parametrize("operator", ["rope", "rms_norm_rope"])
def test_rope_keeps_its_tables_for_many_heads(emulator, rng, operator, kind, order):
    rotation = ROTATIONS[kind]
    x = Layout(order=order, shift=1).place(normal(rng, enough(emulator, 48, 101, 128), BF16))
    options = {"rotation": rotation, **tables(rng, (1, 101, rotation.width), BF16)}
    if operator == "rms_norm_rope":
        options["weight"] = normal(rng, 128, BF16)
    check(GPU, operator, x, **options)
    assert_launched(emulator, revisits)


@other_gpus
@pytest.mark.parametrize(("tiles", "visits"), [(6, 40), (7, 20)])
def test_rope_loads_its_tables_once_unless_the_gpu_would_idle(emulator, rng, tiles, visits):
    """This GPU runs three blocks at once, each with 32 tokens."""
    x = MISALIGNED.layout.place(normal(rng, (40, 32 * tiles, 128), BF16))
    check(Device(RTX_3090), "rope", x, **tables(rng, (1, *x.shape[1:]), BF16))
    assert_launched(emulator, lambda k: k.visits == visits)


@pytest.mark.parametrize("position", [4, -1, 2**32, -(2**63)])
@pytest.mark.parametrize("rotation", ["half", Rotation(16, blocks=(6, 10)), np.ones((16, 16))])
def test_rope_gives_nan_at_a_position_outside_the_table(rng, rotation, position):
    x, options = normal(rng, (3, 16), F32), {"rotation": rotation, **tables(rng, (4, 16), F32)}
    (result,) = run(GPU, "rope", x, positions=np.array([0, position, 3]), **options)
    assert np.isnan(result[1]).all()
    assert_same_bits(result[::2], check(GPU, "rope", x[::2], positions=np.array([0, 3]), **options))


@other_gpus
@pytest.mark.parametrize("operator", ["softmax", "layer_norm"])
def test_the_number_of_multiprocessors_changes_no_bit(rng, operator):
    for shape in (3000, 24), (300, 1000):
        x, options = normal(rng, shape, F32), usual_options(rng, operator, shape, F32)
        assert_same_bits(*(check(gpu, operator, x, **options) for gpu in (GPU, Device(H100))))


def test_a_little_of_everything_that_waits(emulator, rng):
    """test_barriers.py runs this with one barrier missing."""
    for shape in (84, 2101), (9, 14001):
        x = normal(rng, shape, F32, 2, 1)
        check(GPU, "layer_norm", x, **usual_options(rng, "layer_norm", shape, F32))
        assert_launched(emulator, revisits)
    check(GPU, "softmax", normal(rng, (3, 40000), F32))
    check(GPU, "softmax", normal(rng, (1600, 200), F32), axis=0)
    gradient_checks.check_rows(
        GPU, regimes=[ALONG], **usual_call(rng, "layer_norm", (99, 256), F32)
    )
    x, matrix = normal(rng, (140, 168), BF16), normal(rng, (168, 168), F32)
    check(
        Device(RTX_3090) if emulator else GPU,
        "rope",
        x,
        rotation=matrix,
        **tables(rng, (1, 168), BF16),
    )
    for dim in 144, 4112:
        x, weight = normal(rng, (3, dim), F32), normal(rng, dim, F32)
        check(GPU, "rms_norm_rope", x, weight=weight, **tables(rng, (1, dim), F32))
