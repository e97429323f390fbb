"""The C API as a guest in another program: streams, devices, graphs, scratch and failures.

These watch the emulator's runtime. test_torch.py has streams and graphs on a real GPU.
"""

import gc
from ctypes import CFUNCTYPE, byref, c_size_t, c_void_p, cast

import numpy as np
import pytest
from conformance import bounds, c_api
from conformance.c_api import Context, Gradients, RopeOptions, Status, last_error, library, sized
from conformance.floats import BF16, F16, F32, F64
from conformance.rows import normal, signed_permutation
from emulated import B200, H100, RTX_3090, T4

import lanewise as lw

STREAM = 0x5EED
NO_CONTEXT = -1
GLOBAL_CAPTURE = 0
LAST_AXIS = c_api.axes(-1)


@pytest.fixture(autouse=True)
def _no_collection():
    """Freeing another test's array would count as a wait, and spoil a capture."""
    gc.disable()
    yield
    gc.enable()


def tensor(array):
    return c_api.tensor(array.device, array.address, array.shape)


class Call:
    """A call with scratch and several launches, or a rotation, and the output that it must give."""

    def __init__(self, rng, kind, device="cuda"):
        self.kind = kind
        self.shape = {"slices": (1, 530000), "rope": (5, 40), "gradient": (300, 40)}[kind]
        self.matrix = signed_permutation(rng, 40)
        self.x, self.other = (lw.to_device(normal(rng, self.shape, F32), device) for _ in range(2))
        self.ones = lw.to_device(np.ones(self.shape, F32), device)
        self.out = lw.to_device(np.full(40 if kind == "gradient" else self.shape, 7, F32), device)

    def run(self, **context):
        context = sized(Context, **context)
        x, ones, out = tensor(self.x), tensor(self.ones), tensor(self.out)
        if self.kind == "slices":
            return library.lw_softmax(context, x, LAST_AXIS, None, out)
        if self.kind == "gradient":
            gradients = sized(Gradients, out=ones, x=tensor(self.other), weight=out)
            return library.lw_rms_norm_backward(context, x, LAST_AXIS, None, gradients)
        rotation = c_void_p()
        matrix = c_api.tensor("cpu", self.matrix.ctypes.data, self.matrix.shape, dtype=F64)
        assert library.lw_rotation_from_matrix(matrix, byref(rotation)) == Status.OK
        status = library.lw_rope(context, x, ones, ones, sized(RopeOptions, rotation=rotation), out)
        library.lw_rotation_destroy(rotation)  # which a graph must not miss
        return status

    def check(self):
        x, out = self.x.numpy(), self.out.numpy()
        if self.kind == "slices":
            bounds.softmax(F32, x).check(out)
        elif self.kind == "gradient":
            np.testing.assert_allclose(out, bounds.rms_norm(F32, x).value.sum(0), atol=1e-4)
        else:
            ones = np.ones_like(x)
            bounds.rope(F32, x, ones, ones, rotation=self.matrix).check(out)


every_kind = pytest.mark.parametrize("kind", ["slices", "rope", "gradient"])
kinds_with_scratch = pytest.mark.parametrize("kind", ["slices", "gradient"])


@pytest.mark.parametrize("home", [NO_CONTEXT, 0, 1])
@every_kind
def test_work_goes_on_the_callers_stream_and_the_tensors_device(emulator, rng, kind, home):
    call = Call(rng, kind, RTX_3090)
    waits = emulator.waits()
    emulator.swap_device(home)
    emulator.selected()
    assert call.run(stream=STREAM) == Status.OK
    launches = emulator.launches()
    assert len(launches) > 1 or kind == "rope"
    assert {(launch.device, launch.stream) for launch in launches} == {(1, STREAM)}
    assert (emulator.waits(), emulator.swap_device(NO_CONTEXT)) == (waits, home)
    assert emulator.selected() == (0 if home == 1 else 1 << 1), "made a context on another GPU"
    call.check()


@every_kind
def test_a_graph_follows_new_input(emulator, rng, kind):
    call = Call(rng, kind)
    emulator.begin_capture(STREAM)
    status = call.run(stream=STREAM)
    assert (emulator.end_capture(), status) == (True, Status.OK)
    assert (call.out.numpy() == 7).all()
    if kind == "rope":
        test_the_tables_of_destroyed_rotations_are_freed(emulator, rng)  # but for the graph's
    for _ in range(2):
        c_api.write("cuda", call.x.address, normal(rng, call.shape, F32))
        emulator.replay()
        call.check()


def test_the_first_call_on_a_gpu_can_be_captured(emulator, rng):
    """No other test here uses scratch on this one."""
    call = Call(rng, "gradient", H100)
    emulator.begin_capture(STREAM)
    status = call.run(stream=STREAM)
    assert (emulator.end_capture(), status) == (True, Status.OK)
    emulator.replay()
    call.check()


def test_a_call_on_another_stream_leaves_a_capture_alone(emulator, rng):
    call = Call(rng, "gradient")
    emulator.begin_capture(STREAM)
    status = call.run(stream=STREAM + 1)
    assert (emulator.end_capture(), status) == (True, Status.OK)
    assert emulator.capture_mode() == GLOBAL_CAPTURE
    call.check()


def test_a_capture_is_spoilt_by_work_on_the_default_stream(emulator, rng):
    call = Call(rng, "gradient")
    emulator.begin_capture(STREAM)
    status = call.run()
    assert (emulator.end_capture(), status) == (False, Status.DEVICE)


def test_scratch_outlasts_a_wait(emulator, rng):
    call = Call(rng, "gradient")
    assert call.run() == Status.OK
    call.check()
    growths = emulator.growths()
    assert (call.run(), emulator.growths()) == (Status.OK, growths)


@kinds_with_scratch
def test_the_callers_scratch_is_used_or_found_too_small_before_any_work(emulator, rng, kind):
    call = Call(rng, kind)
    tiny = lw.to_device(np.zeros(2, F32), "cuda")
    assert call.run(scratch=tiny.address, scratch_size=8) == Status.MEMORY
    assert not emulator.launches()
    needed = int(last_error().split()[-1])
    scratch = lw.to_device(np.zeros(needed + 1, bool), "cuda")
    assert call.run(scratch=scratch.address + 1, scratch_size=needed) == Status.OK
    assert scratch.numpy().any()
    call.check()


@kinds_with_scratch
def test_scratch_comes_from_the_callers_allocator(emulator, rng, kind):
    call, sizes = Call(rng, kind), []
    scratch = lw.to_device(np.zeros(1 << 20, bool), "cuda")

    @CFUNCTYPE(c_void_p, c_void_p, c_size_t)
    def allocate(address, size):
        sizes.append(size)
        return address

    context = {"allocate_scratch": cast(allocate, c_void_p)}
    assert call.run(allocator=None, **context) == Status.MEMORY
    assert not emulator.launches()
    assert call.run(allocator=scratch.address, **context) == Status.OK
    assert sizes == [sizes[0]] * 2
    assert scratch.numpy()[: sizes[0]].any()
    assert not scratch.numpy()[sizes[0] :].any()
    call.check()


def make_decode_calls(rng, device):
    def upload(*shape, dtype=BF16):
        return lw.to_device(normal(rng, shape, dtype), device)

    x, weight, logits = upload(4, 4096), upload(4096), upload(1, 151936, dtype=F32)
    heads, table, small_table = upload(4, 8, 128), upload(9, 128), upload(9, 72)
    positions = lw.to_device(np.arange(4)[:, None], device)
    rotations = ["half", lw.Rotation(128, blocks=(44, 44, 40)), upload(128, 128)]
    rotations += [lw.Rotation.from_matrix(normal(rng, (128, 128), F32))]
    return [
        *((function, (logits,), {}) for function in (lw.softmax, lw.log_softmax, lw.logsumexp)),
        *((function, (x, weight), {}) for function in (lw.layer_norm, lw.rms_norm)),
        *((function, (x, x, weight), {}) for function in (lw.add_layer_norm, lw.add_rms_norm)),
        *((lw.rope, (heads, table, table, r), {"positions": positions}) for r in rotations),
        (lw.rope, (upload(4, 8, 72), small_table, small_table), {"positions": positions}),
        (lw.rms_norm_rope, (heads, upload(128), table, table), {"positions": positions}),
        (lw.rope_tables, (positions, 128), {}),
        (lw.mean_var, (x, -1), {}),
        (lw.group_norm, (upload(1, 64, 8, 8), 32, upload(64)), {}),
    ]


def test_a_decode_sized_call_is_one_dependent_launch_with_no_scratch(emulator, rng):
    for function, arguments, options in make_decode_calls(rng, H100):
        pool_allocations = emulator.pool_allocations()
        function(*arguments, **options)
        assert [launch.is_dependent for launch in emulator.launches()] == [True], function
        assert emulator.pool_allocations() == pool_allocations, function


def test_a_rotation_uploads_its_matrix_once_for_each_gpu(emulator, rng):
    rotation = lw.Rotation.from_matrix(normal(rng, (32, 32), F32))
    for device in "cuda", RTX_3090:
        x, out = (lw.to_device(normal(rng, (3, 32), BF16), device) for _ in range(2))
        for upload_count in 1, 0:
            before = emulator.allocations(), emulator.waits()
            lw.rope(x, x, x, rotation, out=out)
            assert (emulator.allocations() - upload_count, emulator.waits()) == before


def test_tables_are_uploaded_again_after_a_reset(emulator, rng):
    x, out = (lw.to_device(normal(rng, (3, 72), F32), "cuda") for _ in range(2))
    lw.rope(x, x, x, out=out)
    before = emulator.allocations()
    emulator.replace_contexts()
    lw.rope(x, x, x, out=out)
    assert emulator.allocations() == before + 1


def test_the_tables_of_destroyed_rotations_are_freed(emulator, rng):
    """Each is 2 MiB, and they are freed in batches of 16 MiB."""
    x, out = (lw.to_device(np.ones((1, 512), F64), "cuda") for _ in range(2))
    before = emulator.allocations()
    for _ in range(20):
        lw.rope(x, x, x, normal(rng, (512, 512), F64), out=out)
    assert emulator.allocations() - before < 10


@pytest.mark.parametrize("successes", [0, 1])
@kinds_with_scratch
def test_a_launch_that_fails_is_a_status(emulator, rng, kind, successes):
    call = Call(rng, kind, RTX_3090)
    emulator.fail_after(successes)
    assert call.run() == Status.DEVICE
    assert last_error().startswith("device: CUDA failed to launch a kernel")
    assert (len(emulator.launches()), emulator.swap_device(NO_CONTEXT)) == (successes, NO_CONTEXT)
    assert call.run() == Status.OK
    call.check()


def test_gpus_that_cannot_serve_are_refused_by_name():
    assert lw.info()["devices"] == ["cpu", "cuda", "cuda:1", "cuda:2", "cuda:4"]
    with pytest.raises(NotImplementedError, match="cuda:3 has compute capability 7"):
        lw.to_device(0.0, T4)
    with pytest.raises(NotImplementedError, match="no cuda:64"):
        lw.to_device(0.0, "cuda:64")


def test_a_gpu_that_needs_ptx_is_rejected_by_an_older_driver(emulator):
    """The emulated build has machine code for sm_80 and sm_90, and PTX for sm_90."""
    emulator.set_driver_age(10)
    try:
        assert lw.info()["devices"] == ["cpu", "cuda", "cuda:1", "cuda:2"]
        with pytest.raises(NotImplementedError, match=r"newer than the driver.*CUDAARCHS=100"):
            lw.to_device(0.0, B200)
    finally:
        emulator.set_driver_age(0)


def test_memory_that_runs_out_is_a_status():
    assert c_api.allocate("cuda", 1 << 50) == (Status.MEMORY, None)


def test_an_address_between_elements_is_refused(emulator):
    x = lw.to_device(np.zeros(8, F32), "cuda")
    assert c_api.softmax_in_place(c_api.tensor("cuda", x.address + 2, (4,))) == Status.UNSUPPORTED
    assert not emulator.launches()


@pytest.mark.parametrize(("width", "axis"), [(40, 0), (43, 1)])
def test_offsets_past_two_to_the_32(rng, width, axis):
    x = normal(rng, (3, width), F16)
    bounds.softmax(F16, x, axis).check(c_api.softmax_of_distant_rows("cuda", x, 2**31, axis))
