"""CUDA tensors: on a GPU if there is one, and else as far as a mock of PyTorch's table goes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cases import every_case, gradients
from torch._subclasses import FakeTensorMode

import lanewise as lw

needs_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and "cuda" in lw.info()["devices"]),
    reason="needs a GPU, and a build of Lanewise with CUDA",
)


@needs_gpu
@every_case
def test_as_on_the_cpu(case):
    tensors = case.draw(torch.float32, requires_grad=True)
    moved = {name: tensor.cuda() for name, tensor in tensors.items()}
    results, expected = tuple(result.cpu() for result in case.run(moved)), case.run(tensors)
    torch.testing.assert_close(
        (results, gradients(results, tensors)),
        (expected, gradients(expected, tensors)),
        rtol=1e-4,
        atol=1e-4,
    )


@needs_gpu
def test_a_cuda_graph_follows_its_input():
    x, graph = torch.zeros(8, 64, device="cuda"), torch.cuda.CUDAGraph()
    lw.softmax(x)
    with torch.cuda.graph(graph):  # on a side stream
        y = lw.softmax(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1))


def test_binding_with_a_mock_gpu(tmp_path):
    directory, library = Path(__file__).parent, tmp_path / "mock_cuda.so"
    include_option = f"-I{directory.parents[1] / 'include'}"
    sources = directory / "mock_cuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", include_option, sources, "-o", library], check=True)
    command = [sys.executable, "-m", "pytest", "--quiet", directory / "mock_cuda.py"]
    subprocess.run(command, check=True, env=os.environ | {"LD_PRELOAD": str(library)})


def test_rocm_tensor_is_rejected_by_name(monkeypatch):
    with FakeTensorMode():
        x = torch.empty(2, 4, device="cuda")
        monkeypatch.setattr(torch.version, "hip", "7.0")
        with pytest.raises(TypeError, match=r"^x: device cuda:0 is a ROCm GPU"):
            lw.softmax(x)
