"""Work in a process that finds nothing in kiln's cache or a driver's."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

CACHES = ("KILN_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


def move_caches(folder: Path) -> None:
    """For the processes that start from now on."""
    os.environ.update({cache: str(folder / cache) for cache in CACHES})


@contextmanager
def empty_caches() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch:
        move_caches(Path(scratch))
        yield


def in_new_process(work: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def from_cold(work: Callable[..., Result], *arguments: Any) -> Result:
    with empty_caches():
        return in_new_process(work, *arguments)
