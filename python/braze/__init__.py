"""Braze, a just-in-time tensor fusion compiler.

Every op in docs/ops.md is a function here too (`braze.exp`, `braze.softmax`), for use inside `@braze.jit`.
"""

from collections.abc import Callable
from typing import Any

from . import _core, _ops, _random
from ._arrays import LIBRARIES, Spec, load_nvrtc
from ._errors import Error
from ._function import Function, Plan, load, parse
from ._random import Generator, Random, Shard, manual_seed
from ._report import Report, reports
from ._tracing import Value, jit, op_function

__all__ = [
    "Error", "Function", "Generator", "Plan", "Random", "Report", "Shard", "Spec", "Value", "cache", "doctor", "jit",
    "load", "manual_seed", "parse", "reports",
]  # fmt: skip
__version__ = _core.VERSION

_core.setup(Error, LIBRARIES, _random.DEFAULT._draws)


def doctor() -> str:
    """Says what was found (driver, NVRTC, C compiler, cache) and how to mend what was not."""
    load_nvrtc()
    return _core.doctor()


def cache(clear: bool = False) -> str:
    """Describes the kernel cache on disk, after emptying it if `clear`."""
    return _core.cache(bool(clear))


def __getattr__(name: str) -> Callable[..., Any]:
    return op_function(name)


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in _ops.forms() if name.isidentifier() and name[0] != "_")])
