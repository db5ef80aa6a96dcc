"""The stand-in for an array, and what happens when NumPy or Python meets one."""

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ._tape import Memory, Ref, StrictError, Tape, address_of
from ._values import UntraceableError, View, is_plain, is_view, new_memory

# By NumPy's function. Each takes the tape and then that function's arguments. If it raises, NumPy is called after all.
HANDLERS: dict[Any, Callable[..., Any]] = {}
# The methods that mean what these functions do.
METHODS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min",
    "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip
OWN_METHODS = ("astype", "copy", "fill", "flatten", "reshape", "sort", "transpose")
SMALL_CONSTANT = 4096
LAYOUT = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags")


def handles(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies it within tuples, lists, dicts and slices."""
    kind = type(value)
    if kind in (tuple, list):
        return kind(mapped(function, item) for item in value)
    if kind is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    if kind is slice:
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(mapped(function, item) for item in value)
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def views_in(value: Any) -> list[Any]:
    return [*filter(is_view, leaves_of(value))]


def result(tape: Tape, ref: Ref, shape: Sequence[int], dtype: Any, order: Sequence[int] = ()) -> "Lazy":
    """One with no dimensions is a scalar, as most of NumPy's are."""
    memory = new_memory(tape, ref, shape, dtype, order)
    return Lazy(memory, memory.root, not shape)


def adopted(tape: Tape, array: Any) -> Any:
    """A stand-in for an array that exists, if the library can take it; else the array."""
    if type(array) is not tape.library.ndarray or not is_plain(array):
        return array
    root = array
    if tape.library is not np:
        root = np.lib.stride_tricks.as_strided(np.empty(1, array.dtype), array.shape, array.strides)
    return Lazy(Memory(tape, root, array), root)


def known(tape: Tape, value: Any) -> Any:
    """A stand-in for a new array whose values do not depend on the arguments."""
    if type(value) is not np.ndarray or not is_plain(value) or not value.flags.writeable or not value.size:
        return value
    memory = Memory(tape, value if value.base is None else value.copy("K"))
    memory.known = True
    return Lazy(memory, memory.root)


def layout_of(view: View) -> tuple[Any, ...] | None:
    """What `seen_as` takes; None for the whole memory."""
    memory, shadow = view.memory, view.shadow
    if shadow is memory.root and not view.is_scalar:
        return None
    strides = tuple(stride // shadow.itemsize for stride in shadow.strides)
    offset = address_of(shadow) - memory.address
    return shadow.shape, strides, shadow.dtype, offset, shadow.flags.writeable, view.is_scalar


def seen_as(place: Any, array: Any, layout: tuple[Any, ...] | None) -> Any:
    if layout is None:
        return array
    *where, is_writeable, is_scalar = layout
    view = place.view(array, *where) if where[0] or where[3] or array.ndim else array.view(where[2])
    if not is_writeable and isinstance(view, np.ndarray):
        view.flags.writeable = False
    return view[()] if is_scalar else view


def real(value: Any) -> Any:
    """The array that it stands for. The tape must have run."""
    if not is_view(value):
        return value
    memory = value.memory
    if memory.array is None:
        if not memory.known:
            raise RuntimeError("this array was never computed, because the call that made it failed")
        memory.array, memory.known = memory.tape.library.asarray(memory.root), False
    if memory.root is memory.array or (value.shadow.base is not None and value.shadow.base is memory.array):
        return value.shadow[()] if value.is_scalar else value.shadow
    return seen_as(memory.tape.place, memory.array, layout_of(value))


def in_numpy(tape: Tape, function: Callable[..., Any], arguments: Any, keywords: Any, reason: str) -> Any:
    """Runs it on the values so far. The arrays that it gives have stand-ins again."""
    views = views_in((arguments, keywords))
    tape.note_break(reason)
    for other in {view.memory.tape for view in views} - {tape}:
        other.note_break(reason)
    arrays = {id(view): real(view) for view in views}
    given = {id(array): view for view in views if not np.isscalar(array := arrays[id(view)])}
    arguments, keywords = mapped(lambda item: arrays.get(id(item), item), (arguments, keywords))
    theirs = [item for item in leaves_of((arguments, keywords)) if type(item) is np.ndarray and id(item) not in given]

    def stand_in(item: Any) -> Any:
        if id(item) in given or not tape.is_open or tape.has_given_up:
            return given.get(id(item), item)
        return (
            item
            if type(item) is np.ndarray and any(np.may_share_memory(item, each) for each in theirs)
            else adopted(tape, item)
        )

    for view in views:
        view.memory.written = True
    return mapped(stand_in, function(*arguments, **keywords))


def _known_values(view: Any) -> Any:
    if not is_view(view):
        return view
    values = view.shadow.view()
    values.flags.writeable &= not values.size
    return values


def _is_foldable(function: Any, key: Any, views: list[Any]) -> bool:
    """Whether it only works out a constant. A large one is better fused, if it can be."""
    if not views or not all(view.memory.known or not view.size for view in views):
        return False
    if (key or function) in HANDLERS:
        return all(view.size <= SMALL_CONSTANT for view in views)
    return getattr(function, "__module__", "") in ("numpy.linalg", "numpy.fft")


def _folded(tape: Tape, function: Any, arguments: Any, keywords: Any) -> Any:
    """NotImplemented if it writes to a constant, or gives a view of one."""
    if function is operator.setitem and not views_in(arguments[1:]) and arguments[0].memory.known:
        arguments[0].shadow[arguments[1]] = arguments[2]
        arguments[0].memory.ref = None
        return None
    if getattr(function, "__name__", "") == "at":  # which does not look at the flag
        return NotImplemented
    values = mapped(_known_values, (arguments, keywords))
    try:
        answer = function(*values[0], **values[1])
    except ValueError:
        return NotImplemented
    theirs = [each for each in leaves_of(values) if type(each) is np.ndarray]
    made = [each for each in leaves_of(answer) if type(each) is np.ndarray]
    if any(a is b or np.may_share_memory(a, b) for a in made for b in theirs):
        return NotImplemented
    return mapped(lambda each: known(tape, each), answer)


def dispatch(tape: Tape, function: Any, arguments: Any, keywords: Any, key: Any = None) -> Any:
    """Records a call of one of NumPy's functions, or else makes it. `key` finds its handler, if that has another."""
    if tape.has_given_up or not tape.is_open:
        return in_numpy(tape, function, arguments, keywords, "")
    name = getattr(function, "__name__", str(function))
    with tape.lock:
        if not tape.depth:
            tape.note_position()
        if "out" not in keywords and _is_foldable(function, key, views_in((arguments, keywords))):  # noqa: SIM102
            if (answer := _folded(tape, function, arguments, keywords)) is not NotImplemented:
                return answer
        reason = f"{name}, which Braze lacks"
        if (handler := HANDLERS.get(key or function)) and not tape.has_given_up:
            tape.depth += 1
            try:
                answer = handler(tape, *([function] if key else []), *arguments, **keywords)
            except StrictError:
                raise
            except (UntraceableError, TypeError, ValueError, OverflowError, IndexError, AttributeError) as error:
                if error.__traceback__ and _comes_from_a_run(error):
                    raise
                cause = str(error) if isinstance(error, UntraceableError) else ""
                reason = f"{name}: {cause}" if cause else f"{name}, with these arguments"
            else:
                if tape.is_urgent and tape.depth == 1:
                    tape.flush()
                return answer
            finally:
                tape.depth -= 1
        return in_numpy(tape, function, arguments, keywords, reason)


def _comes_from_a_run(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code is not Tape.flush.__code__:
        trace = trace.tb_next
    return trace is not None


def _conversion(function: Callable[..., Any], reason: str) -> Callable[..., Any]:
    """To something of Python's."""

    def method(self: "Lazy", *arguments: Any) -> Any:
        if self.memory.known:
            return function(_known_values(self)[()], *arguments)
        self.memory.tape.note_break(reason)
        return function(real(self), *arguments)

    return method


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: dispatch(self.memory.tape, function, (self, *arguments), keywords)


def _own_method(name: str) -> Callable[..., Any]:
    """One that has no function of the same meaning. Its handler is that of ndarray's."""

    def call(array: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(array, name)(*arguments, **keywords)

    call.__name__ = name
    HANDLERS[call] = lambda tape, *arguments, **keywords: HANDLERS[getattr(np.ndarray, name)](
        tape, *arguments, **keywords
    )
    return _method(call)


def _in_place(name: str) -> Callable[..., Any]:
    """A scalar cannot change, so Python then makes a new one."""
    method = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: NotImplemented if self.is_scalar else method(self, other)


class Lazy(View, NDArrayOperatorsMixin):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For isinstance."""
        return self.shadow.dtype.type if self.is_scalar else np.ndarray

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch(self.memory.tape, function, inputs, keywords, getattr(np.ufunc, method))

    def __array_function__(self, function: Any, _types: Any, arguments: Any, keywords: Any) -> Any:
        return dispatch(self.memory.tape, function, arguments, keywords)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        memory = self.memory
        if memory.known and copy:
            return np.array(self.shadow, dtype)
        memory.tape.note_break("code that Braze cannot follow takes the array")
        array = real(self)
        memory.written = True
        if isinstance(array, np.ndarray):  # its base lives for as long as any view of it
            array = np.asarray(type("View", (), {"__array_interface__": array.__array_interface__, "base": array})())
            memory.exposed = [*(view for view in memory.exposed if view() is not None), weakref.ref(array)]
        return np.array(array, dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in View.__slots__ or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if not callable(getattr(self.__class__, name)):
            return getattr(self.__array__()[() if self.is_scalar else ...], name)
        return lambda *arguments, **keywords: in_numpy(
            self.memory.tape,
            lambda array, *rest, **more: getattr(array, name)(*rest, **more),
            (self, *arguments),
            keywords,
            f"the method {name}, which Braze lacks",
        )

    def __len__(self) -> int:
        return len(self.shadow)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return dispatch(self.memory.tape, operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        dispatch(self.memory.tape, operator.setitem, (self, index, value), {})

    def __pow__(self, other: Any) -> Any:
        """As an array's operator has it, which differs from np.power for bools."""
        return np.square(self) if type(other) is int and other == 2 and not self.is_scalar else np.power(self, other)

    def __reduce__(self) -> Any:
        return operator.getitem, (np.array(self), () if self.is_scalar else ...)

    def _set_shape(self, shape: Any) -> None:
        shadow = self.shadow.view()
        self.shadow = shadow.reshape(shape, copy=False)
        self.memory.tape.is_pure = False

    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    real = property(lambda self: np.real(self), lambda self, value: np.real(self).__setitem__(..., value))
    imag = property(lambda self: np.imag(self), lambda self, value: np.imag(self).__setitem__(..., value))
    conj = conjugate = lambda self: np.conjugate(self) if self.dtype.kind == "c" else self
    __copy__ = __deepcopy__ = lambda self, _memo=None: self.copy("K")


for _name in LAYOUT:
    setattr(
        Lazy, _name, property(operator.attrgetter(f"shadow.{_name}"), Lazy._set_shape if _name == "shape" else None)
    )
for _name in METHODS:
    setattr(Lazy, _name, _method(getattr(np, _name)))
for _name in OWN_METHODS:
    setattr(Lazy, _name, _own_method(_name))
for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or".split():  # noqa: SIM905
    setattr(Lazy, f"__i{_name}__", _in_place(f"__i{_name}__"))
for _name, _function in {
    **{name: getattr(operator, name) for name in ("index", "contains")},
    **{each.__name__: each for each in (int, float, complex, repr, str, format, hash, round)},
    "trunc": int,
}.items():
    setattr(Lazy, f"__{_name}__", _conversion(_function, f"Python takes the value, for {_name}"))
Lazy.__bool__ = _conversion(bool, "a branch on data")  # type: ignore[attr-defined]
for _name in ("item", "tolist"):
    setattr(
        Lazy,
        _name,
        _conversion(
            lambda array, *rest, name=_name: getattr(array, name)(*rest), f"Python takes the value, for {_name}"
        ),
    )
