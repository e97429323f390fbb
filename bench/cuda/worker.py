"""A process that owns a CUDA context, and is replaced when a task crashes it or times out.

Workers are forked, which saves importing PyTorch in each. The parent must never initialise CUDA.
"""

import multiprocessing
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

TIMEOUT_SECONDS = 90


class TaskError(Exception):
    pass


def _is_device_usable(device: str) -> bool:
    """A fault in a kernel is sticky. A failed capture can break the generator or the allocator."""
    try:
        torch.rand(1, device=device).item()
        torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def _serve_tasks(connection: Connection, parent_connection: Connection, device: str) -> None:
    parent_connection.close()
    torch.set_num_threads(1)
    if device != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((function(device, *arguments), None, True))
        except Exception as error:
            message = " ".join("".join(traceback.format_exception_only(error)).split())[:300]
            connection.send((None, message, _is_device_usable(device)))


class Worker:
    """Runs one task at a time: a function of the device's name and other arguments."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.process: Any = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        if self.process is None:
            self.connection, child_connection = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(
                target=_serve_tasks,
                args=(child_connection, self.connection, self.device),
                daemon=True,
            )
            self.process.start()
            child_connection.close()
        self.connection.send((function, arguments))
        self.deadline = time.monotonic() + TIMEOUT_SECONDS

    def is_finished(self) -> bool:
        return self.connection.poll() or time.monotonic() > self.deadline

    def get_result(self) -> Any:
        if not self.connection.poll(max(0, self.deadline - time.monotonic())):
            self.stop()
            raise TaskError(f"timeout after {TIMEOUT_SECONDS} s")
        try:
            result, message, is_usable = self.connection.recv()
        except (EOFError, ConnectionError):
            raise TaskError(f"the worker process exited with status {self.stop()}") from None
        if not is_usable:
            self.stop()
        if message is not None:
            raise TaskError(message)
        return result

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.submit(function, *arguments)
        return self.get_result()

    def stop(self) -> int | None:
        """Returns the exit status. The next task starts a new process."""
        process, self.process = self.process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self.connection.close()
        return process.exitcode
