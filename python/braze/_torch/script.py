"""A compiled graph as plain data, which PyTorch's cache can keep: flat Python source, and what that calls."""

import contextlib
import dataclasses
import importlib
import operator
import os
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
from .._random import NO_SHARD
from .._report import RECENT, Report
from . import private
from .draws import draws_for
from .listing import Listing, build_program
from .private import Boxed
from .replay import Recipe, after_replay, replayed
from .tensors import place_of

Call = tuple[_core.Handle, tuple[Any, ...], Any, Any]  # with its inputs, place and draws


class Loader:
    """Turns a graph's data into functions."""

    def __init__(self, options: str) -> None:
        self.options = options
        self.executables: dict[Listing, _core.Handle] = {}  # identical regions share one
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

    def describe(self, question: int) -> str:
        """Each distinct region, at the example's sizes."""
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


@dataclass(eq=False)
class Native(Loadable):
    """A region. Its function gives a tuple."""

    listing: Listing
    label: str
    sources: list[str]
    device: torch.device
    examples: tuple[Any, ...]
    draws: int | None  # their layout

    def load(self, loader: Loader) -> Callable[..., tuple[Any, ...]]:
        executable, label, profiler, run = loader.executable_for(self), self.label, private.profiler, _core.run
        compiled, place = Compiled(executable, places=self.sources), place_of(self.device)._replace(functional=True)
        draw = None if self.draws is None else draws_for(compiled, place, self.device, self.draws)

        def braze_region(*inputs: Any) -> tuple[Any, ...]:
            try:
                if not getattr(profiler, private.IS_PROFILING):
                    return run(executable, inputs, place, draw and draw(inputs), None)
                with private.profiled(label):
                    return run(executable, inputs, place, draw and draw(inputs), None)
            except Error as error:
                raise compiled.locate(error) from None

        return braze_region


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
        return Script(code.src, names, modules, attributes)

    def load(self, loader: Loader) -> Boxed:
        names = {name: loaded(item, loader) for name, item in self.names.items()}
        names |= {name: importlib.import_module(module) for name, module in self.modules.items()}
        exec(compile(self.source, "<braze>", "exec"), names)
        holder = types.SimpleNamespace(**{name: loaded(item, loader) for name, item in self.attributes.items()})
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
    recipe: Recipe | None = None  # if it is replayed
    follows_replay: int | None = None  # on this GPU

    def load(self) -> Boxed:
        loader = Loader(self.options)
        function, kind = self.script.load(loader), self.report.kind
        report = dataclasses.replace(self.report, _executables=list(loader.executables.values()))
        report._plan = lambda: f"{self.script.source.strip()}\n\n{loader.describe(EXPLAIN)}"
        RECENT.append(report)
        private.log_code(lambda: f"{self.script.source}\n{loader.describe(SOURCE)}")
        waiting = kind == "backward"  # it may never run
        if not waiting:
            loader.prepare()

        def run(inputs: list[Any]) -> Any:
            nonlocal waiting
            if waiting:
                waiting = False
                loader.prepare()
            with torch.no_grad():
                return function(inputs)

        if self.recipe:
            return replayed(run, self.recipe, kind, loader.check)
        return run if self.follows_replay is None else after_replay(run, self.follows_replay)
