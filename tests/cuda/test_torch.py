"""PyTorch's CUDA tensors: results, gradients, streams and graphs. These need a GPU."""

import sys
import timeit

import numpy as np
import pytest

import lanewise as lw

# With no PyTorch, "torch" alone would find the folder tests/torch.
pytest.importorskip("torch.cuda", reason="needs PyTorch and a GPU")

import torch

BLOCKS = lw.Rotation(128, blocks=(44, 44, 40))
DENSE = lw.Rotation.from_matrix(np.random.default_rng(0).standard_normal((128, 128)) / 11)

# Each with the shapes of its inputs. Several need scratch, or more than one launch.
CALLS = {
    "softmax": (lambda x: lw.softmax(x), [(37, 1001)]),
    "softmax_cluster": (lambda x: lw.log_softmax(x), [(3, 151936)]),
    "softmax_slices": (lambda x: lw.softmax(x), [(2, 1 << 20)]),
    "softmax_strided": (lambda x: lw.softmax(x, 1), [(4, 19, 33, 65)]),
    "attention": (
        lambda x, m, s: lw.softmax(x, scale=0.3, softcap=9.0, mask=m, sink=s, causal=True),
        [(2, 3, 70, 70), (2, 1, 1, 70), (1, 3, 1, 1)],
    ),
    "logsumexp": (lambda x: lw.logsumexp(x, 0), [(300, 70)]),
    "mean_var": (lambda x: lw.mean_var(x, -1), [(30, 700)]),
    "layer_norm": (lambda x, w, b: lw.layer_norm(x, w, b), [(3000, 768), (768,), (768,)]),
    "add_rms_norm": (lambda x, r, w: lw.add_rms_norm(x, r, w), [(9, 4096), (9, 4096), (4096,)]),
    "group_norm": (lambda x, w, b: lw.group_norm(x, 4, w, b), [(2, 12, 9, 9), (12,), (12,)]),
    **{
        f"rope_{name}": (
            lambda x, cos, sin, rotation=rotation: lw.rope(x, cos, sin, rotation),
            [(2, 8, 50, 128), (1, 1, 50, 128), (1, 1, 50, 128)],
        )
        for name, rotation in {"half": "half", "blocks": BLOCKS, "dense": DENSE}.items()
    },
    "rope_matrix": (
        lambda x, cos, sin, matrix: lw.rope(x, cos, sin, matrix),
        [(2, 8, 50, 128), (1, 1, 50, 128), (1, 1, 50, 128), (128, 128)],
    ),
    "rms_norm_rope_matrix": (
        lambda x, w, cos, sin, matrix: lw.rms_norm_rope(x, w, cos, sin, matrix.T),
        [(2, 8, 50, 64), (64,), (1, 1, 50, 64), (1, 1, 50, 64), (64, 64)],
    ),
}

every_call = pytest.mark.parametrize("name", CALLS)


@pytest.fixture(autouse=True)
def _same_start():
    assert torch.cuda.is_available(), "PyTorch sees no GPU"
    torch.manual_seed(0)


def draw(name, device="cuda"):
    return [torch.randn(shape).to(device).requires_grad_() for shape in CALLS[name][1]]


def forward_and_backward(name, inputs):
    outputs = CALLS[name][0](*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    waves = [(torch.arange(y.numel(), device=y.device) % 7 - 3).view(y.shape) for y in outputs]
    gradients = [wave.to(y.dtype) for wave, y in zip(waves, outputs, strict=True)]
    return [*(y.detach() for y in outputs), *torch.autograd.grad(outputs, inputs, gradients)]


def assert_as_on_the_cpu(name, inputs, results):
    __tracebackhide__ = True
    wide = [x.detach().cpu().double().requires_grad_() for x in inputs]
    for result, expected in zip(results, forward_and_backward(name, wide), strict=True):
        assert (result.device, result.dtype) == (inputs[0].device, torch.float32)
        assert (result.cpu() - expected).abs().max() <= 1e-4 * expected.abs().max()


@every_call
def test_results_and_gradients(name):
    inputs = draw(name)
    assert_as_on_the_cpu(name, inputs, forward_and_backward(name, inputs))


@every_call
def test_a_graph_captured_on_a_side_stream_follows_new_input(name):
    inputs, side, graph = draw(name), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        forward_and_backward(name, inputs)
    with torch.cuda.graph(graph, stream=side):
        results = forward_and_backward(name, inputs)
    for _ in range(2):
        for x, new in zip(inputs, draw(name), strict=True):
            x.detach().copy_(new.detach())
        graph.replay()
        assert_as_on_the_cpu(name, inputs, results)


@every_call
def test_a_call_queues_behind_its_streams_work_and_does_not_wait(name):
    inputs, later, side = draw(name), draw(name), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side), torch.no_grad():
        CALLS[name][0](*inputs)  # loading a kernel may wait, and so may a growing pool
        torch.cuda._sleep(1 << 30)
        for x, new in zip(inputs, later, strict=True):
            x.copy_(new)
        result = CALLS[name][0](*inputs)
        assert not side.query()
    side.synchronize()
    torch.testing.assert_close(result, CALLS[name][0](*later), rtol=0, atol=0)


def test_a_tensor_on_another_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    inputs = draw("layer_norm", "cuda:1")
    assert_as_on_the_cpu("layer_norm", inputs, forward_and_backward("layer_norm", inputs))
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("name", ["attention", "layer_norm", "rope_half", "rope_matrix"])
def test_under_the_compiler(name):
    inputs, function = draw(name), CALLS[name][0]
    torch.testing.assert_close(torch.compile(function, fullgraph=True)(*inputs), function(*inputs))


@pytest.mark.parametrize("length", [1, 2**12, 2**32 + 2**12])
def test_more_than_two_to_the_32_rows_or_elements(length):
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB on the GPU")
    x = torch.full(((2**32 + 2**12) // length, length), -3, dtype=torch.bfloat16, device="cuda")
    lw.rms_norm(x, out=x)
    for part in x.view(-1).split(2**30):
        assert part.min() == part.max() == -1


# ---- Scratch -------------------------------------------------------------------------------------


def prepare_call_with_scratch():
    """A call that allocates only scratch, for the partial sums of the weight's gradient."""
    x, out = torch.randn(2, 4096, 1024, device="cuda")
    weight, gradient = torch.ones(2, 1024, device="cuda")
    return lambda: lw._core.rms_norm_backward(x, x, weight, weight_gradient=gradient, out=out)


def test_scratch_comes_from_the_caching_allocator_and_is_freed():
    call = prepare_call_with_scratch()
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
    call()
    assert torch.cuda.max_memory_allocated() > allocated_bytes
    assert torch.cuda.memory_allocated() == allocated_bytes


def test_out_of_memory_is_pytorchs_exception():
    with pytest.raises(torch.OutOfMemoryError):
        lw.softmax(torch.ones(1, 1, device="cuda").expand(2**20, 2**20))

    call = prepare_call_with_scratch()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        # A new pool has no cached block, and the limit forbids another.
        with torch.cuda.use_mem_pool(torch.cuda.MemPool()), pytest.raises(torch.OutOfMemoryError):
            call()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    call()


# ---- Device arrays and matrices ------------------------------------------------------------------


def test_device_array_and_tensor_mix_only_on_the_default_stream():
    x = torch.randn(3, 8, device="cuda")
    array = lw.to_device(x, "cuda")
    torch.testing.assert_close(lw.softmax(x, mask=array), (2 * x).softmax(-1))
    with torch.cuda.stream(torch.cuda.Stream()):
        for first, second in (x, array), (array, x):
            with pytest.raises(ValueError, match=r"^mask: is ordered on another CUDA stream"):
                lw.softmax(first, mask=second)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_matrix_tensor_causes_no_synchronisation(is_compiled):
    inputs, function = draw("rope_matrix"), CALLS["rope_matrix"][0]
    function = torch.compile(function, fullgraph=True) if is_compiled else function
    torch.autograd.grad(function(*inputs).sum(), inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.autograd.grad(function(*inputs).sum(), inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("per_pair", [False, True])
@pytest.mark.parametrize("matrix_kind", ["tensor", "device_array"])
@pytest.mark.parametrize("x_kind", ["tensor", "device_array"])
def test_permutation_matrix_on_the_gpu(x_kind, matrix_kind, per_pair, dtype):
    move = {"tensor": torch.Tensor.cuda, "device_array": lambda t: lw.to_device(t, "cuda")}
    matrix = move[matrix_kind](torch.tensor(lw.Rotation(8, "interleaved").matrix).to(dtype))
    positions, x = torch.arange(5), torch.randn(5, 8)
    tables = lw.rope_tables(positions, 8, rotation="interleaved", per_pair=per_pair)
    for table, expected in zip(
        lw.rope_tables(positions.cuda(), 8, rotation=matrix, per_pair=per_pair), tables, strict=True
    ):
        torch.testing.assert_close(table.cpu(), expected)
    y = lw.rope(*map(move[x_kind], (x, *tables)), matrix, per_pair=per_pair)
    y = y.cpu() if x_kind == "tensor" else torch.from_numpy(y.numpy())
    torch.testing.assert_close(y, lw.rope(x, *tables, "interleaved", per_pair=per_pair))


# ---- Host time -----------------------------------------------------------------------------------


def test_result_is_allocated_without_python():
    x, entered = torch.ones(1, 4096, device="cuda"), []
    lw.softmax(x)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        lw._core.softmax(x)
    finally:
        sys.setprofile(None)
    assert not entered, "torch_shortcuts.c does not know this PyTorch"


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm"])
def test_host_time_of_a_decode_sized_call(name):
    x = torch.randn(1, 4096, device="cuda", dtype=torch.bfloat16)
    weight = x[0].clone()
    calls = {
        "softmax": (lambda: lw.softmax(x), lambda: torch.softmax(x, -1)),
        "layer_norm": (
            lambda: lw.layer_norm(x, weight, weight),
            lambda: torch.nn.functional.layer_norm(x, (4096,), weight, weight),
        ),
        "rms_norm": (
            lambda: lw.rms_norm(x, weight),
            lambda: torch.nn.functional.rms_norm(x, (4096,), weight),
        ),
    }[name]
    # 100 launches fit in the queue, so that no call waits for the GPU.
    actual, reference = (
        min(timeit.repeat(call, torch.cuda.synchronize, number=100, repeat=100)) * 1e4
        for call in calls
    )
    print(f"{name}: {actual:.2f} us on the host; PyTorch {reference:.2f} us")
    assert actual <= reference
