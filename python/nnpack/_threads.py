"""The one set of threads that all ONNX models share."""

import os

from nnpack import _native

# The core uses no more.
MOST_THREADS = 256

_pool = _native.Pool(0)


def default_count() -> int:
    """OpenMP's variable may list a number for each level of nesting."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(_native.usable_cpus(), int(limit) if limit.isdecimal() and int(limit) > 0 else MOST_THREADS)


def pool_for(threads: int) -> _native.Pool:
    """The caller's thread is one of them. A pool that has been replaced ends with its last run."""
    global _pool
    pool, workers = _pool, min(threads, MOST_THREADS) - 1
    if pool.workers < workers or pool.process != os.getpid():
        pool = _pool = _native.Pool(workers)
    return pool
