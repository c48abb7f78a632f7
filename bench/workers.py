"""Processes for work that may crash, hang or spoil a CUDA context, so that one case cannot cost the others."""

import fcntl
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import kiln

Item = TypeVar("Item")
Result = TypeVar("Result")

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch"])  # so that a new process is ready at once


class Worker:
    """One process, which is replaced after any failure."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.pool: ProcessPoolExecutor | None = None
        self.process_id = 0

    def __call__(self, function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        """The function's result, or else {"failure": why}."""
        if self.pool is None:
            self.pool = ProcessPoolExecutor(1, CONTEXT)
            self.process_id = self.pool.submit(os.getpid).result()
        try:
            return self.pool.submit(report_failure, function, *arguments).result(self.timeout)
        except Exception as error:
            self.stop()
            return {"failure": f"no answer in {self.timeout:g} s" if isinstance(error, TimeoutError) else repr(error)}

    def stop(self) -> None:
        if self.pool is not None:
            with suppress(ProcessLookupError):
                os.kill(self.process_id, signal.SIGKILL)
            self.pool.shutdown(wait=False)
            self.pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def report_failure(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """A refusal leaves the process sound; any other error of kiln's may not."""
    try:
        return function(*arguments)
    except kiln.UserError as error:
        return {"failure": str(error)}
    except kiln.Error as error:
        raise RuntimeError(str(error)) from None


@contextmanager
def turn(file: Path) -> Iterator[None]:
    """Keeps every other thread and process that names this file waiting."""
    with file.open("w") as opened:
        fcntl.flock(opened, fcntl.LOCK_EX)
        yield


def in_parallel(work: Callable[[Worker, Item], Result], items: Iterable[Item], timeout: float) -> Iterator[Result]:
    """Does the work with one worker for each core, and gives the results in order."""
    own = threading.local()
    with ExitStack() as workers:

        def start() -> None:
            own.worker = workers.enter_context(Worker(timeout))

        with ThreadPoolExecutor(len(os.sched_getaffinity(0)), initializer=start) as threads:
            yield from threads.map(lambda item: work(own.worker, item), items)
