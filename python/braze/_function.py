"""Compiled functions."""

import functools
import json
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from . import _core
from ._arrays import Place, load_nvrtc, place_like
from ._errors import Error
from ._random import DEFAULT, Generator, Random

PREPARE, INFER, WORDS, EXPLAIN, JSON, DOT, SOURCE, PASSES = -1, -2, -3, 0, 1, 2, 3, 4
DEFAULT_FLOAT64 = "default_float64"


class Plan:
    """What a call would do. It prints as text, and a notebook shows it as a picture.

    `kernels` has a dict for each launch, as `braze explain --json` prints it, and `dot` is the source for Graphviz.
    `temporary_bytes` is the memory that the call needs beside its inputs and results.
    """

    def __init__(self, ask: Callable[[int], str]) -> None:
        self._text = ask(EXPLAIN)
        whole = json.loads(ask(JSON))
        self.kernels: list[dict[str, Any]] = whole["kernels"]
        self.temporary_bytes: int = whole["temporary_bytes"]
        self.dot = ask(DOT)

    def __repr__(self) -> str:
        return self._text

    def _repr_svg_(self) -> str | None:
        """None, and so the text, where Graphviz is not installed."""
        try:
            return subprocess.run(["dot", "-Tsvg"], input=self.dot, capture_output=True, text=True, check=True).stdout
        except FileNotFoundError:
            return None


class Compiled(NamedTuple):
    """The extension reads the first four fields by position."""

    executable: _core.Handle
    container: Callable[[Any], Any] | None = None  # of the results; with none, a single result stands alone
    default_dtype: object = None  # it holds only while the next field, if there is one, gives this
    get_default_dtype: Callable[[], Any] | None = None
    places: Sequence[str] = ()  # in the user's source, by line of the program from 1
    refusals: Mapping[int, str] = MappingProxyType({})  # by line: what an error there means

    def is_current(self) -> bool:
        return not self.get_default_dtype or self.get_default_dtype() is self.default_dtype

    def ask(self, inputs: tuple[Any, ...], place: Place | None, draws: Any, question: int) -> Any:
        try:
            return _core.ask(self.executable, inputs, place, draws, question)
        except Error as error:
            raise self.locate(error) from None

    def locate(self, error: Error) -> Error:
        if 0 < error.line <= len(self.places):
            error.args = (f"{self.refusals.get(error.line, error)}\n{self.places[error.line - 1]}".rstrip(),)
            error.line = 0
        return error


class Function(_core.Caller):
    """A program that runs on arrays of NumPy, CuPy or PyTorch, and returns the same kind.

    Beside the program's arguments, a call takes `random` (a Generator or a Random), `out` (an array for each result)
    and `like` (an array whose library and device the results take). `jit` and `parse` make functions.

    Any other array with DLPack is read too, and on the CPU gives NumPy's results. It can be written to only if its
    capsule has a version and allows that, which JAX's does not. Pinned memory counts as the CPU's. Managed memory is
    used on the device of the other arrays, and CuPy's on its own GPU. A call runs on the current stream of the results'
    library, after the work that other libraries have queued on its arrays. Masked arrays, matrices and arrays with
    units or with another byte order are refused.
    """

    def __init__(self, compiled: Compiled | None) -> None:
        self._compiled = [compiled] if compiled else []
        self._plain: dict[tuple[type, ...], Compiled] = {}  # for calls whose arguments are the inputs as they stand

    def _choose(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], like: Any = None
    ) -> tuple[Compiled, tuple[Any, ...]]:
        """The program for these arguments, and its inputs."""
        if keywords:
            raise TypeError(f"a parsed program takes no argument {next(iter(keywords))!r}")
        self._plain[(*map(type, arguments),)] = self._compiled[0]
        return self._compiled[0], arguments

    def _call(
        self, *arguments: Any, random: Generator | Random = DEFAULT, out: Any = None, like: Any = None, **keywords: Any
    ) -> Any:
        compiled, inputs = self._choose(arguments, keywords, like)
        outputs = out if out is None or isinstance(out, tuple) else (*out,) if isinstance(out, list) else (out,)
        try:
            results = _core.run(
                compiled.executable, inputs, like if like is None else place_like(like), random._draws, outputs
            )
        except Error as error:
            raise compiled.locate(error) from None
        return compiled.container(results) if compiled.container else results[0] if len(results) == 1 else results

    def _asker(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[int], Any]:
        random, like = keywords.pop("random", DEFAULT), keywords.pop("like", None)
        compiled, inputs = self._choose(arguments, keywords, like)
        return functools.partial(compiled.ask, inputs, like if like is None else place_like(like), random._draws)

    def explain(self, *arguments: Any, **keywords: Any) -> Plan:
        """The kernels that this call would launch. A Spec may stand for an array, here and in the next four."""
        return Plan(self._asker(arguments, keywords))

    def source(self, *arguments: Any, **keywords: Any) -> str:
        """The generated source of those kernels."""
        return str(self._asker(arguments, keywords)(SOURCE))

    def passes(self, *arguments: Any, **keywords: Any) -> str:
        """How they come about: the graph, the fusion groups, and each kernel's IR after each pass."""
        return str(self._asker(arguments, keywords)(PASSES))

    def text(self, *arguments: Any, **keywords: Any) -> str:
        """The program, as TorchScript IR."""
        return _core.program_text(self._choose(arguments, keywords)[0].executable)

    def export(
        self,
        path: str | os.PathLike[str],
        *examples: Sequence[Any] | dict[str, Any],
        targets: Iterable[str] | None = None,
        random: Generator | Random = DEFAULT,
    ) -> None:
        """Saves the program with the kernels that each example's arguments need, for the examples' devices or else for
        `targets` (docs/deployment.md). An example is a tuple of arguments, or a dict of them by name."""
        chosen = [
            self._choose((), each) if isinstance(each, dict) else self._choose(tuple(each), {}) for each in examples
        ]
        if len({compiled.executable for compiled, _ in chosen}) != 1:
            raise ValueError("export needs examples, and they must all be of one program")
        load_nvrtc()
        names = targets if targets is None or isinstance(targets, str) else " ".join(targets)
        calls, file = tuple(inputs for _, inputs in chosen), os.fsencode(Path(path).resolve())
        _core.export(chosen[0][0].executable, calls, random._draws, names, file)

    def check(self) -> None:
        """Raises if a finished GPU kernel met a fault, such as an index out of range. The next call does too."""
        for compiled in self._compiled:
            try:
                _core.check(compiled.executable)
            except Error as error:
                raise compiled.locate(error) from None

    @property
    def kernel_count(self) -> int:
        """How many distinct kernels have been compiled or taken from the disk cache."""
        return sum(_core.kernel_count(compiled.executable) for compiled in self._compiled)


def parse(
    text: str | bytes, *, options: str = "", bind: Iterable[str] = (), schedules: Mapping[str, str] | None = None
) -> Function:
    """Compiles TorchScript IR. A call gives a list or a tuple for an input that is one, and a dict for a Dict.

    options: any of "relaxed", "batch_invariant", "tune", "unfused", "interpret", "default_float64", "float8_nan",
        "no_libraries", "tf32_products", "tf32_convolutions", "cudagraphs" and "piecemeal",
        separated by spaces (docs/numerics.md).
    bind: names of values that the text lacks; each becomes one more input.
    schedules: directions for values, by name (docs/schedules.md).
    """
    program = _core.create(text)
    for name in [bind] if isinstance(bind, str) else bind:
        _core.named(program, name, True)
    for name, directions in (schedules or {}).items():
        _core.schedule(program, _core.named(program, name, False), directions, 0)
    return Function(Compiled(_core.compile(program, options)))
