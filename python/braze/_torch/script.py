"""A compiled graph as plain data, which PyTorch's cache can keep: flat Python source, and what that calls."""

import contextlib
import dataclasses
import importlib
import operator
import os
import re
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph

from .. import _core
from .._errors import Error
from .._function import EXPLAIN, PREPARE, SOURCE, Compiled
from .._listing import Listing, build_program
from .._random import NO_SHARD
from .._report import RECENT, Report
from . import private
from .draws import draws_for
from .private import Boxed
from .replay import Recipe, after_replay, replayed
from .tangents import Tangent, filling_tangents
from .tensors import place_of

PAUSE = "braze_pause"  # a call of this method in a graph yields its object, which FX has no node for

Call = tuple[_core.Handle, tuple[Any, ...], Any, Any]  # with its inputs, place and draws


class Loader:
    """Turns a graph's data into functions."""

    def __init__(self, options: str) -> None:
        self.options = options
        self.executables: dict[Listing, _core.Handle] = {}  # identical segments share one
        self.scripts: list[str] = []  # the graph's own is the last
        self.first_calls: dict[tuple[Listing, tuple[Any, ...]], Call] = {}

    def executable_for(self, native: "Native") -> _core.Handle:
        if not (executable := self.executables.get(native.listing)):
            executable = self.executables[native.listing] = _core.compile(build_program(native.listing), self.options)
        draws = None, native.draws or 0, NO_SHARD
        self.first_calls[native.listing, native.examples] = executable, native.examples, place_of(native.device), draws
        return executable

    def prepare(self) -> None:
        """Compiles the example's kernels side by side. An error that the real inputs share comes again at the call."""

        def compile_one(call: Call) -> None:
            with contextlib.suppress(Error):
                _core.ask(*call, PREPARE)

        with ThreadPoolExecutor(1 if "tune" in self.options else len(os.sched_getaffinity(0))) as pool:
            list(pool.map(compile_one, self.first_calls.values()))

    def listed(self) -> str:
        return "\n\n".join(source.strip() for source in reversed(self.scripts)) + "\n"

    def describe(self, question: int) -> str:
        """Each distinct segment, at the example's sizes."""
        return "\n".join(_core.ask(*call, question) for call in self.first_calls.values())

    def check(self) -> None:
        for executable in self.executables.values():
            _core.check(executable)


class Loadable:
    """It stands in a graph for the function that `load` gives."""

    def __post_init__(self) -> None:
        self.__name__ = type(self).__name__.lower()

    def __call__(self, *_arguments: Any) -> Any:
        raise TypeError("it must be loaded first")

    def load(self, loader: Loader) -> Callable[..., Any]:
        raise NotImplementedError


def loaded(item: Any, loader: Loader) -> Any:
    return item.load(loader) if isinstance(item, Loadable) else item


@dataclass(eq=False)
class Op(Loadable):
    """PyTorch's ops cannot be pickled."""

    name: str  # within torch.ops

    def load(self, loader: Loader) -> Any:
        return operator.attrgetter(self.name)(torch.ops)


def _conform(planned: torch.Tensor, given: torch.Tensor) -> None:
    if (given.shape, given.dtype) != (planned.shape, planned.dtype):
        raise RuntimeError(
            f"an op gave {given.dtype} of sizes {list(given.shape)}, but its fake implementation "
            f"{planned.dtype} of sizes {list(planned.shape)}"
        )
    planned.copy_(given)


def _announcer(ranges: contextlib.ExitStack) -> Callable[[str | None], None]:
    return lambda ops: ranges.close() if ops is None else ranges.enter_context(private.profiled(f"braze: {ops}"))


@dataclass(eq=False)
class Native(Loadable):
    """A segment. Its function takes and empties two lists, the library's inputs and the callbacks' own, and gives the
    results of both in a tuple."""

    listing: Listing
    sources: list[str]
    device: torch.device
    examples: tuple[Any, ...]
    draws: int | None  # their layout
    # A generator. Each time that it is resumed, it takes a callback's operands and gives its results; and last its own.
    callbacks: "Script | None"

    def load(self, loader: Loader) -> Callable[..., tuple[Any, ...]]:
        executable, callbacks = loader.executable_for(self), loaded(self.callbacks, loader)
        compiled, place = Compiled(executable, places=self.sources), place_of(self.device)._replace(functional=True)

        def run(inputs: list[Any], resume: Any, announce: Any) -> tuple[Any, ...]:
            draws, reserve = (
                (None, None) if self.draws is None else draws_for(compiled, place, self.device, self.draws, inputs)
            )
            return _core.run_hosted(executable, inputs, place, draws, resume, _conform, reserve, announce)

        def braze_segment(inputs: list[Any], others: list[Any] | None = None) -> tuple[Any, ...]:
            if resume := callbacks and callbacks(others).send:
                resume(None)
            try:
                if getattr(private.profiler, private.IS_PROFILING):
                    with contextlib.ExitStack() as ranges:
                        results = run(inputs, resume, _announcer(ranges))
                else:
                    results = run(inputs, resume, None)
            except Error as error:
                raise compiled.locate(error) from None
            return (*results, *resume(None)) if resume else results

        return braze_segment


@dataclass(eq=False)
class Script(Loadable):
    """Its function takes a list of inputs and empties it, so that each is freed at its last use."""

    source: str
    names: dict[str, Any]
    modules: dict[str, str]
    attributes: dict[str, Any]

    @staticmethod
    def of(graph: Graph, attributes: dict[str, Any]) -> "Script":
        code = graph.python_code("self")
        modules = {name: item.__name__ for name, item in code.globals.items() if isinstance(item, types.ModuleType)}
        names = {name: item for name, item in code.globals.items() if name not in modules}
        source = re.sub(rf"(?m)^(    \w+) = (\w+)\.{PAUSE}\(\)", r"\1 = yield \2", code.src)
        return Script(source, names, modules, attributes)

    def load(self, loader: Loader) -> Boxed:
        names = {name: loaded(item, loader) for name, item in self.names.items()}
        names |= {name: importlib.import_module(module) for name, module in self.modules.items()}
        exec(compile(self.source, "<braze>", "exec"), names)
        holder = types.SimpleNamespace(**{name: loaded(item, loader) for name, item in self.attributes.items()})
        loader.scripts.append(self.source)
        return types.MethodType(names["forward"], holder)


@dataclass(eq=False)
class Body(Loadable):
    """Of a branch or a loop."""

    script: Script

    def load(self, loader: Loader) -> Callable[..., Any]:
        function = self.script.load(loader)
        return lambda *inputs: function(list(inputs))


@dataclass
class Step:
    """A forward, backward or inference graph."""

    script: Script
    options: str  # the library's
    report: Report
    tangents: list[Tangent]  # that may be absent
    recipe: Recipe | None = None  # if it is replayed
    follows_replay: int | None = None  # on this GPU

    def load(self) -> Boxed:
        loader = Loader(self.options)
        function, kind = self.script.load(loader), self.report.kind
        report = dataclasses.replace(self.report, _executables=list(loader.executables.values()))
        report._plan = lambda: f"{loader.listed()}\n{loader.describe(EXPLAIN)}"
        RECENT.append(report)
        private.log_code(lambda: f"{loader.listed()}\n{loader.describe(SOURCE)}")
        waiting = kind == "backward"  # it may never run
        if not waiting:
            loader.prepare()

        def run(inputs: list[Any]) -> Any:
            nonlocal waiting
            if waiting:
                waiting = False
                loader.prepare()
            # PyTorch nearly always has it off, and the context would cost a small call a tenth.
            if not torch.is_grad_enabled():
                return function(inputs)
            with torch.no_grad():
                return function(inputs)

        def make() -> Boxed:
            if self.recipe:
                return replayed(run, self.recipe, kind, loader.check)
            return run if self.follows_replay is None else after_replay(run, self.follows_replay)

        return filling_tangents(self.tangents, make) if self.tangents else make()
