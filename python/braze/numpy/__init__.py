"""NumPy code, unchanged and with NumPy's meaning, as fused kernels (docs/numpy.md).

The function runs on stand-ins for its arrays (_array.py). They record their work on a tape (_tape.py), which runs as
one program when a value is needed. A call that can only ever do the same again is replayed with no Python (_jit.py).
"""

from . import _composites, _functions, _indexing, _ufuncs  # noqa: F401  (they fill the table)
from ._jit import Explanation, Function, jit

__all__ = ["Explanation", "Function", "jit"]
