"""Holds NumPy's BLAS to one thread, so that a model does not depend on the number of cores.

BLAS splits a sum differently for each number of threads. The last bits then differ, and that is
enough to round a weight the other way.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numpy.linalg import _umath_linalg  # type: ignore[attr-defined, unused-ignore]

_THREAD_FUNCTIONS = (
    ("scipy_openblas_get_num_threads64_", "scipy_openblas_set_num_threads64_"),
    ("openblas_get_num_threads64_", "openblas_set_num_threads64_"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)
"""These are the names in NumPy 2's wheels, in NumPy 1's, in a system's OpenBLAS, and in MKL."""


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Runs a block, or a decorated function, with one BLAS thread."""
    # A symbol of the BLAS is found through the extension module that links to it. Windows needs
    # the BLAS's own file, which NumPy's wheel keeps beside the package.
    module = Path(_umath_linalg.__file__)
    library = ctypes.CDLL(str(next(module.parents[2].glob("numpy.libs/*openblas*.dll"), module)))
    found = [pair for pair in _THREAD_FUNCTIONS if hasattr(library, pair[0])]
    restore = [(getattr(library, setter), getattr(library, getter)()) for getter, setter in found]
    for set_threads, _ in restore:
        set_threads(1)
    try:
        yield
    finally:
        for set_threads, count in restore:
            set_threads(count)
