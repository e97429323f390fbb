"""Tensors as operands, without autograd or tracing."""

import copy
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from cases import assert_same_bits, both_routes, each_function, every_case
from counting import count_calls
from torch.overrides import TorchFunctionMode

import lanewise as lw

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


@every_case
def test_results_follow_the_definition(case):
    tensors = case.draw()
    torch.testing.assert_close(case.run(tensors), case.define(tensors), rtol=1e-12, atol=1e-12)


@every_case
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_tensors_give_the_bits_and_strides_of_arrays(case, dtype):
    tensors = case.draw(dtype)
    arrays = case.run({name: to_numpy(tensor) for name, tensor in tensors.items()})
    for tensor, array in zip(case.run(tensors), arrays, strict=True):
        assert type(tensor) is torch.Tensor
        np.testing.assert_array_equal(to_numpy(tensor), array, strict=True)
        assert to_numpy(tensor).strides == array.strides


def test_nothing_is_copied():
    # A copy of x would take 4 TiB.
    x = torch.ones(1, 1).expand(2**20, 2**20)
    with pytest.raises(ValueError, match=r"^out: "):
        lw.softmax(x, out=torch.empty(1, 1))

    buffer = torch.zeros(3, 8)
    out = buffer[:, 1::2]
    assert lw.softmax(buffer[:, ::2], out=out) is out
    assert buffer.tolist() == [[0, 0.25] * 4] * 3


def test_a_result_is_an_ordinary_tensor():
    y = lw.softmax(torch.zeros(2, 4))
    assert y._base is None
    assert y.resize_(3, 4)[:2].eq(0.25).all()
    assert lw.logsumexp(torch.zeros(1)).shape == ()
    assert lw.layer_norm(torch.zeros(1, 0, 10)).shape == (1, 0, 10)


def test_large_results_ask_for_huge_pages():
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("this kernel has no transparent huge pages")
    y = lw.rms_norm(torch.ones(1, 1).expand(4096, 4096))
    middle = y[2048].data_ptr()
    mappings = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    (flags,) = [flags for low, high, flags in mappings if int(low, 16) <= middle < int(high, 16)]
    assert "hg" in flags.split()


# ---- Operands as they come -----------------------------------------------------------------------


@both_routes
def test_negated_views(route):
    negated = torch.randn(3, 4, dtype=torch.complex64).conj().imag
    assert negated.is_neg()
    expected = lw.softmax(negated.resolve_neg())
    with route():
        assert_same_bits(lw.softmax(negated), expected)
        lw.softmax(negated, out=negated)
    assert_same_bits(negated.resolve_neg(), expected)


def test_zeros_that_have_no_memory():
    assert lw.softmax(torch._efficientzerotensor(4)).tolist() == [0.25] * 4
    assert lw.softmax(torch._efficientzerotensor(6)[2:]).tolist() == [0.25] * 4


@both_routes
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int64], ids=str)
def test_integers_become_f64(route, dtype):
    x = torch.tensor([0, 1, 1])
    with route():
        assert_same_bits(lw.layer_norm(x.to(dtype)), lw.layer_norm(x.double()))


@both_routes
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.uint64], ids=str)
def test_positions_of_any_integer_type(route, dtype):
    x, cos, sin = torch.randn(3, 4, 8)
    positions = torch.tensor([3, 0, 1, 1])
    with route():
        y = lw.rope(x, cos, sin, positions=positions.to(dtype))
    assert_same_bits(y, lw.rope(x, cos[positions], sin[positions]))


@both_routes
def test_other_operands_need_not_be_tensors(route):
    x, weight = torch.randn(3, 4), np.array([1.0, 2, 3, 4])
    expected = lw.rms_norm(x, torch.tensor(weight))
    with route():
        for spelling in (
            weight.tolist(),
            [1, 2, 3, 4],
            weight.astype(">f8"),
            weight[::-1].copy()[::-1],
        ):
            assert_same_bits(lw.rms_norm(x, spelling), expected)
        torch.testing.assert_close(lw.rms_norm(x, weight.astype(ml_dtypes.bfloat16)), expected)
        torch.testing.assert_close(lw.rms_norm(x, 2.0), 2 * lw.rms_norm(x))
        assert lw.softmax(x, mask=[True, False, False, False])[:, 0].tolist() == [1, 1, 1]
        assert lw.softmax(x, dtype=np.float16).dtype == torch.float16
        assert_same_bits(
            lw.softmax(x, np.int64(0), scale=torch.tensor(2.0)), lw.softmax(x, range(1), scale=2)
        )
        assert lw.softmax(torch.tensor(3.0)) == 1


def test_x_decides_the_kind_of_the_result():
    y = lw.rms_norm(np.ones(4, np.float32), torch.full([4], 2.0), eps=0)
    assert isinstance(y, np.ndarray)
    assert y.tolist() == [2] * 4


@both_routes
def test_overlapping_output(route):
    buffer = torch.randn(9)
    expected = lw.softmax(buffer[:8].clone())
    with route():
        lw.softmax(buffer[:8], out=buffer[1:])
    assert_same_bits(buffer[1:], expected)


@both_routes
@pytest.mark.parametrize("sum_type", [torch.float32, torch.bfloat16], ids=str)
def test_sum_out(route, sum_type):
    x, residual = torch.randn(3, 8), torch.randn(3, 8).to(sum_type)
    total = (x + residual).to(sum_type)
    with route():
        y, returned = lw.add_rms_norm(x, residual, sum_out=residual)
    assert returned is residual
    assert_same_bits(residual, total)
    torch.testing.assert_close(y, lw.rms_norm(total, dtype=torch.float32))


@both_routes
def test_welford(route):
    x = torch.randn(3, 10)
    with route():
        stats = lw.Welford().update(x[:, :4]).merge(lw.Welford().update(x[:, 4:]))
        y = lw.layer_norm(x[:, :4], stats=stats)
        _, returned = lw.layer_norm(x, return_stats=True)
    torch.testing.assert_close(y, lw.layer_norm(x)[:, :4])
    for one in stats, returned, copy.deepcopy(stats), pickle.loads(pickle.dumps(stats)):
        torch.testing.assert_close(one.mean, x.double().mean(-1, True))


def send_through_pipe(welford):
    sender, receiver = torch.multiprocessing.Pipe()
    sender.send(welford)
    return receiver.recv


def copy_through_reduce(welford):
    reduced = welford.__reduce_ex__(4)
    return lambda: copy._reconstruct(welford, None, *reduced)


@pytest.mark.parametrize("send", [send_through_pipe, copy_through_reduce])
def test_sent_welford_is_a_snapshot(send):
    welford = lw.Welford().update(torch.tensor([1.0, 3.0]))
    receive = send(welford)
    welford.update(torch.tensor([100.0, 200.0]))
    received = receive()
    assert (received.count, received.mean.item(), received.m2.item()) == (2, 2, 2)
    copy.copy(welford).update(torch.zeros(4))
    received.update(torch.zeros(4))
    assert (welford.count, welford.mean.item()) == (4, 76)


def test_rotation_from_a_tensor():
    matrix = torch.randn(4, 4, dtype=torch.float64)
    assert (lw.Rotation.from_matrix(matrix).matrix == matrix.numpy()).all()


@both_routes
def test_an_operand_that_offers_only_dlpack(route):
    x, weight = torch.randn(3, 4, requires_grad=True), torch.randn(4)
    foreign = type("Foreign", (), {"__dlpack__": lambda _, **kw: weight.__dlpack__(**kw)})()
    with route():
        assert_same_bits(lw.rms_norm(x, foreign), lw.rms_norm(x, weight))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bool, torch.int32, torch.int64], ids=str)
def test_to_device(dtype):
    x = torch.arange(24).view(4, 6).to(dtype)
    for view in x, x.T, x[::2, 1:], x[:1].expand(3, 6), x[:0], x[1, 1]:
        np.testing.assert_array_equal(
            lw.to_device(view, "cpu").numpy(), to_numpy(view), strict=True
        )


def test_to_device_converts_as_the_operators_do():
    assert lw.to_device(torch.tensor([2j]).conj().imag, "cpu").numpy().tolist() == [-2]
    assert lw.to_device(torch.ones(1, dtype=torch.uint8), "cpu").dtype == np.int64


def test_to_device_finds_numpys_bfloat16():
    run_python("""
import sys, pytest, torch, lanewise as lw
x = torch.tensor([1.5], dtype=torch.bfloat16)
sys.modules["ml_dtypes"] = None
with pytest.raises(TypeError, match="^x: .*ml_dtypes"):
    lw.to_device(x, "cpu")
del sys.modules["ml_dtypes"]
assert lw.to_device(x, "cpu").numpy().tolist() == [1.5]
""")


# ---- The rest of PyTorch sees the call -----------------------------------------------------------


class Tagged(torch.Tensor):
    pass


@each_function
def test_subclasses_are_kept(case):
    tensors = case.draw()
    results = case.run({name: tensor.as_subclass(Tagged) for name, tensor in tensors.items()})
    assert {type(result) for result in results} == {Tagged}
    assert_same_bits(tuple(r.as_subclass(torch.Tensor) for r in results), case.run(tensors))


def test_subclasses_that_wrap_other_tensors():
    from torch.testing._internal.two_tensor import TwoTensor

    a, b = torch.randn(3, 4), torch.randn(3, 4)
    y = lw.softmax(TwoTensor(a, b))
    assert_same_bits((y.a, y.b), (lw.softmax(a), lw.softmax(b)))


@every_case
def test_modes_see_one_operator(case):
    tensors, seen = case.draw(), []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with Functions():
        results = case.run(tensors)
    assert_same_bits(results, case.run(tensors))
    assert seen.count(getattr(torch.ops.lanewise, case.function).default) == 1
    assert count_calls(case.run, tensors) == {case.function: 1}


def test_a_default_device_does_not_move_the_result():
    x = torch.zeros(4)
    with torch.device("meta"):
        assert lw.softmax(x).tolist() == [0.25] * 4


def test_the_profiler_sees_the_operator():
    with torch.autograd.profiler.profile() as profile:
        lw.rms_norm(torch.ones(4))
    assert "lanewise::rms_norm" in [event.name for event in profile.function_events]


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_jit_trace():
    traced = torch.jit.trace(lambda x: lw.softmax(x, 0), torch.randn(3, 4))
    x = torch.randn(5, 2)
    assert_same_bits(traced(x), lw.softmax(x, 0))


@each_function
def test_inference_mode(case):
    tensors = case.draw(requires_grad=True)
    with torch.inference_mode():
        results = case.run(tensors)
    assert all(result.is_inference() and not result.requires_grad for result in results)
    assert_same_bits(results, case.run(tensors))


@both_routes
@pytest.mark.parametrize("name", ["out", "sum_out"])
@pytest.mark.parametrize("x", [torch.ones(4), np.ones(4)], ids=["tensor", "array"])
def test_an_inference_tensor_is_written_only_in_inference_mode(route, name, x):
    outputs = {"out": torch.zeros(4), "sum_out": torch.zeros(4)}
    with torch.inference_mode():
        outputs[name] = torch.zeros(4)
    with route(), pytest.raises(RuntimeError, match=f"^{name}: is an inference tensor"):
        lw.add_rms_norm(x, x, **outputs)
    assert not any(output.any() for output in outputs.values())
    with route(), torch.inference_mode():
        lw.add_rms_norm(x, x, eps=0, **outputs)
    assert [output.tolist() for output in outputs.values()] == [[1] * 4, [2] * 4]


# ---- Errors --------------------------------------------------------------------------------------

ONES = torch.ones(2, 4)

UNSUPPORTED = {
    "sparse": (lambda: ONES.to_sparse(), "layout torch.sparse_coo"),
    "csr": (lambda: ONES.to_sparse_csr(), "layout torch.sparse_csr"),
    "mkldnn": (lambda: ONES.to_mkldnn(), "layout torch._mkldnn"),
    "nested": (lambda: torch.nested.nested_tensor([ONES, ONES[:1]]), "nested"),
    "jagged": (lambda: torch.nested.nested_tensor([ONES, ONES[:1]], layout=torch.jagged), "nested"),
    "complex": (lambda: ONES.cfloat(), "type torch.complex64"),
    "f8": (lambda: ONES.to(torch.float8_e4m3fn), "type torch.float8_e4m3fn"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@both_routes
@pytest.mark.parametrize("kind", UNSUPPORTED)
@pytest.mark.parametrize("name", ["x", "residual", "weight", "out", "sum_out"])
def test_unsupported_tensors_are_refused_by_name(route, kind, name):
    make, message = UNSUPPORTED[kind]
    arguments = {"x": ONES, "residual": ONES, name: make()}
    with route(), pytest.raises(TypeError, match=f"^{name}: {message}"):
        lw.add_rms_norm(**arguments)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", sorted(UNSUPPORTED.keys() - {"jagged"}))
def test_operators_and_welford_refuse_them_too(kind):
    make, message = UNSUPPORTED[kind]
    with pytest.raises(TypeError, match=f"^mask: {message}"):
        torch.ops.lanewise.softmax(ONES, mask=make())
    with pytest.raises(TypeError, match=r"^chunk: "):
        lw.Welford().update(make())


@both_routes
@pytest.mark.parametrize("start", [0, 50_000])
def test_a_tensor_whose_storage_was_freed(route, start):
    freed = torch.ones(100_000)[start:]
    freed.untyped_storage().resize_(0)
    with route(), pytest.raises(ValueError, match=r"^x: its storage has been freed"):
        lw.softmax(freed)
    with route(), pytest.raises(ValueError, match=r"^x: its storage has been freed"):
        lw.softmax(freed, out=torch.ones(freed.shape))
    with route(), pytest.raises(ValueError, match=r"^out: its storage has been freed"):
        lw.softmax(torch.ones(freed.shape), out=freed)


@both_routes
def test_an_unsigned_position_does_not_wrap(route):
    positions = torch.from_numpy(np.uint64([0, 2**63]))
    with route():
        assert_same_bits(lw.rope_tables(positions, 4), lw.rope_tables(positions.double(), 4))
        with pytest.raises(IndexError, match=f"^positions: holds {2**63},"):
            lw.rope(ONES, ONES, ONES, positions=positions)
        with pytest.raises(OverflowError, match=f"^x: holds {2**63},"):
            lw.to_device(positions, "cpu")


def test_a_result_too_large_for_memory():
    with pytest.raises(RuntimeError, match="allocate"):
        lw.softmax(torch.ones(1, 1).expand(2**30, 2**30))


def test_an_unsupported_device_is_refused_by_name():
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(4, device="xla")
        with pytest.raises(TypeError, match=r"^x: device xla"):
            lw.softmax(x)


@pytest.mark.parametrize("name", ["residual", "weight", "out", "sum_out"])
def test_operands_on_different_devices(name):
    with pytest.raises(ValueError, match=f"^{name}: is on meta"):
        lw.add_rms_norm(**{"x": ONES, "residual": ONES, name: ONES.to("meta")})


@both_routes
@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"mask": torch.ones(4, dtype=torch.int64)}, TypeError),
        ({"mask": torch.ones(3)}, ValueError),
        ({"mask": [[True], []]}, ValueError),
        ({"dtype": torch.int32}, TypeError),
        ({"dtype": torch.float16, "out": torch.ones(2, 4)}, TypeError),
        ({"out": torch.ones(2, 4, dtype=torch.int32)}, TypeError),
        ({"out": torch.ones(3, 2, 4)}, ValueError),
        ({"axis": 2}, IndexError),
        ({"axis": 1.0}, TypeError),
        ({"axis": True}, TypeError),
        ({"scale": None}, TypeError),
        ({"scale": "2"}, TypeError),
        ({"softcap": 0}, ValueError),
        ({"masked_rows": "one"}, ValueError),
        ({"masked_rows": 0}, TypeError),
    ],
    ids=str,
)
def test_bad_arguments(route, arguments, error):
    with route(), pytest.raises(error, match=f"^{next(iter(arguments))}: "):
        lw.softmax(ONES, **arguments)


@both_routes
@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("value", [0, np.int64(-1), (0, 1), [4], ONES.shape[-1:]], ids=repr)
def test_integer_as_weight_or_bias_is_rejected(route, name, value):
    with route(), pytest.raises(TypeError, match=f"^{name}: .* axis=.* normalized_shape"):
        lw.layer_norm(ONES, **{name: value})


@both_routes
@pytest.mark.parametrize("requires_grad", [False, True])
def test_overlapping_outputs_are_rejected(route, requires_grad):
    x, buffer = torch.ones(2, 4, requires_grad=requires_grad), torch.zeros(3, 4)
    with route():
        for sum_out in buffer[:2], buffer[1:], torch.from_dlpack(buffer[1:]):
            with pytest.raises(ValueError, match=r"^sum_out: overlaps out"):
                lw.add_rms_norm(x, x, out=buffer[:2], sum_out=sum_out)
        for strides in (0, 1), (3, 1):
            with pytest.raises(ValueError, match=r"^out: has internal overlap"):
                lw.softmax(x, out=buffer.as_strided((2, 4), strides))
    assert not buffer.any()


# ---- The process ---------------------------------------------------------------------------------


def run_python(program, **environment):
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | environment)


def test_importing_lanewise_imports_no_framework():
    run_python(
        "import sys, lanewise; lanewise.softmax([1.0]);"
        "assert not {'torch', 'transformers', 'mindspore'} & sys.modules.keys()"
    )


def test_import_installs_no_hook():
    run_python(
        "import sys, torch; finders = list(sys.meta_path)\n"
        "import lanewise.torch\n"
        "assert sys.meta_path == finders and 'torch._dynamo' not in sys.modules"
    )


def test_small_calls_ask_nothing_through_python():
    x, entered = torch.ones(4), []
    lw.softmax(x)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        lw._core.layer_norm(x, x)
    finally:
        sys.setprofile(None)
    assert not entered, "torch_shortcuts.c does not know this PyTorch"


def test_every_route_fits_a_thread_with_the_smallest_stack():
    run_python("""
import threading, torch, lanewise as lw
from concurrent.futures import ThreadPoolExecutor
x = torch.zeros(2, 4, requires_grad=True)
def run_every_route():
    recorded = lw.softmax(x)
    recorded.sum().backward()
    with torch.overrides.BaseTorchFunctionMode():
        dispatched = lw.softmax(x)
    return lw.softmax(x.detach()), recorded, dispatched
run_every_route()  # for the imports
threading.stack_size(32768)
assert all((y == 0.25).all() for y in ThreadPoolExecutor(1).submit(run_every_route).result())
""")


def test_without_the_shortcuts():
    """As on a release of PyTorch that has changed what they expect."""
    tests = (
        "negated or freed or no_memory or modes_see or default_device or bits_and or operand_alone"
        " or grad-of or inference_tensor"
    )
    run_python(f"""
import pytest, torch, lanewise.torch._binding as binding
binding.probe = lambda: (torch.ones(1), 0, 0, 0)
asked, holds = [], binding.holds_its_values
binding.holds_its_values = lambda tensor: asked.append(1) or holds(tensor)
files = [{str(Path(__file__))!r}, {str(Path(__file__).with_name("test_autograd.py"))!r}]
assert pytest.main(["-q", "-p", "no:cacheprovider", "-k", {tests!r}, *files]) == 0
assert asked
""")


def test_calls_use_the_threads_of_torch():
    program = """
import os, torch, lanewise as lw
x = torch.ones(1, 1).expand(2048, 2048)
def threads_after_a_call():
    lw.softmax(x)
    return len(os.listdir("/proc/self/task"))
torch.set_num_threads(1)
before = len(os.listdir("/proc/self/task"))
assert threads_after_a_call() == before
torch.set_num_threads(3)
before = len(os.listdir("/proc/self/task"))
lw.set_num_threads(1)
assert threads_after_a_call() == before
lw.set_num_threads(0)
assert threads_after_a_call() == before + 2
x.exp()
assert threads_after_a_call() == before + 2
"""
    run_python(program, OMP_NUM_THREADS="5", MKL_DYNAMIC="false")


def softmax_on_two_threads(x):
    torch.set_num_threads(2)
    return lw.softmax(x)


@pytest.mark.parametrize("softmax", [lw.softmax, softmax_on_two_threads])
def test_in_the_workers_of_a_data_loader(softmax):
    x = torch.randn(512, 1024)
    expected = lw.softmax(x)
    loader = torch.utils.data.DataLoader(
        [x], None, num_workers=1, collate_fn=softmax, timeout=60, multiprocessing_context="fork"
    )
    assert_same_bits(next(iter(loader)), expected)
