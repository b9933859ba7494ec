"""Mapping a function over a thread pool, for numerical work that releases the GIL."""

import os
import sys
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Collection[Item]
) -> list[Result]:
    """Return `function` of each of `items`, in order, with one thread per core.

    An exception cancels the calls that have not started, and is raised again.
    """
    if (worker_count := min(os.process_cpu_count() or 1, len(items))) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(function, items))


def iter_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    max_workers: int = sys.maxsize,
    *,
    items_per_worker: int = 1,
) -> Generator[Result]:
    """Yield `function` of each of `items` in order, reading `items_per_worker` ahead per thread."""
    worker_count = min(os.process_cpu_count() or 1, max_workers)
    with ThreadPoolExecutor(worker_count) as pool:
        yield from pool.map(function, items, buffersize=items_per_worker * worker_count)
