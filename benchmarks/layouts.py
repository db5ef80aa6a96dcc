"""Random layout programs: a few steps that move, join and reduce arrays of odd and round sizes.

A program is one Python expression, which is both what runs and what is shown. A step takes a draft and gives the
expression with one more op, or None if it does not suit the draft's shape. A seed and a Maker fix the program.
"""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F

LEAST_BYTES, MOST_BYTES = 100e6, 250e6  # of inputs and results: well beyond a GPU's L2 cache
MOST_RANK = 5
NARROW = (2, 3, 3, 4, 7, 7, 8)
FACTORS = (2, 3, 4, 7, 8, 14, 16, 64)
MOST_PLANES = 65535  # some of eager's padding kernels put the unpadded axes on a CUDA grid's short sides
LEAST_NORMALISED = 7  # among fewer values the spread is often so small that rounding decides the result
DTYPE_NAMES = {torch.bfloat16: "bf16", torch.float32: "f32"}

VIEWS = {"permute", "slice", "reshape", "window"}  # these alone may leave nothing to compute
REDUCTIONS = {"sum", "amax", "argmax", "mean", "var", "softmax", "layer_norm"}
ROUNDING = {"broadcast", "pointwise", *REDUCTIONS} - {"amax", "argmax"}

STEPS: dict[str, tuple[float, Callable]] = {}  # by kind: how often it is drawn, and the step


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    order: tuple[int, ...]  # of its axes in memory, outermost first

    def __str__(self):
        return f"{self.name}{list(self.shape)}" + (f" stored as {self.order}" if self.is_permuted else "")

    @property
    def is_permuted(self):
        return list(self.order) != sorted(self.order)


@dataclass
class Program:
    dtype: torch.dtype
    inputs: list[Input] = field(default_factory=list)
    expression: str = "x"
    kinds: list[str] = field(default_factory=list)
    ranked: tuple[str, int] | None = None  # the expression and the axis of a final arg-max

    @property
    def description(self):
        return f"{self.expression} of {DTYPE_NAMES[self.dtype]} {', '.join(map(str, self.inputs))}"

    def function(self, expression=None):
        names = ", ".join(each.name for each in self.inputs)
        return eval(f"lambda {names}: {expression or self.expression}", {"torch": torch, "F": F})

    def tensors(self, device):
        return tuple(
            torch.empty_permuted(each.shape, each.order, dtype=self.dtype, device=device).normal_()
            for each in self.inputs
        )


class Draft:
    """A program so far, with an example of its result that has no data."""

    def __init__(self, rng, dtype, elements):
        self.rng, self.program = rng, Program(dtype)
        self.add_input(random_shape(rng, elements), permuted=0.25)
        self.advance("x")

    def add_input(self, shape, permuted=0.1):
        order = shuffled(self.rng, len(shape)) if len(shape) > 1 and self.rng.random() < permuted else range(len(shape))
        self.program.inputs.append(Input("xabcdefghijklm"[len(self.program.inputs)], tuple(shape), tuple(order)))
        return self.program.inputs[-1].name

    def advance(self, expression):
        self.x = self.program.expression = expression
        tensors = self.program.tensors("meta")
        result = self.program.function()(*tensors)
        self.shape, self.rank = list(result.shape), result.dim()
        self.moved = sum(tensor.nbytes for tensor in (*tensors, result))

    def axis(self):
        return self.rng.randrange(self.rank)

    def axes(self, most):
        return tuple(sorted(self.rng.sample(range(self.rank), self.rng.randint(1, most))))


def shuffled(rng, rank):
    """Any order of the axes but their own."""
    return rng.choice(list(itertools.permutations(range(rank)))[1:])


def size_near(rng, size):
    """Odd, or a multiple of a power of two."""
    if rng.random() < 0.45:
        return max(3, int(size) | 1)
    unit = min(rng.choice((8, 64, 256)), 1 << max(1, int(size).bit_length() - 2))
    return unit * max(1, round(size / unit))


def random_shape(rng, elements):
    shape = []
    for left in range(rng.randint(2, MOST_RANK), 1, -1):
        even_share = (elements / math.prod(shape)) ** (1 / left)
        narrow, wide = rng.choice(NARROW), size_near(rng, even_share * rng.lognormvariate(0, 0.8))
        shape.append(narrow if rng.random() < 0.2 else wide)
    shape.append(size_near(rng, elements / math.prod(shape)))
    rng.shuffle(shape)
    return shape


def step(weight):
    def register(make):
        STEPS[make.__name__.removeprefix("step_")] = weight, make
        return make

    return register


@step(5)
def step_permute(d):
    return f"{d.x}.permute{shuffled(d.rng, d.rank)}"


@step(3)
def step_slice(d):
    items = [":"] * d.rank
    for axis in d.axes(2):
        start, cut, stride = d.rng.choice((0, 0, 1, 3)), d.rng.choice((0, 0, 1, 2)), d.rng.choice((1, 1, 2, 2, 3))
        if 2 <= len(range(start, d.shape[axis] - cut, stride)) < d.shape[axis]:
            items[axis] = f"{start or ''}:{-cut or ''}" + (f":{stride}" if stride > 1 else "")
    return f"{d.x}[{', '.join(items)}]" if set(items) != {":"} else None


@step(1.5)
def step_flip(d):
    return f"{d.x}.flip({list(d.axes(2))})"


@step(2)
def step_roll(d):
    axes = d.axes(2)
    shifts = [d.rng.choice((1, -1)) * min(d.rng.choice((1, 3, 8, d.shape[a] // 2)), d.shape[a] - 1) for a in axes]
    return f"{d.x}.roll({shifts}, {list(axes)})"


def margins(d, count):
    """For the last axes, in the order that `pad` takes them."""
    return tuple(min(d.rng.choice((0, 1, 1, 2, 3, 8)), size - 1) for size in d.shape[::-1][:count] for _ in range(2))


@step(1.5)
def step_pad(d):
    widths = margins(d, d.rng.randint(1, min(3, d.rank)))
    return f"F.pad({d.x}, {widths})" if any(widths) else None


def edge_pad(d, mode):
    count = d.rng.choice([count for count in (1, 2, 3) if d.rank - count in (1, 2)])
    widths = margins(d, count)
    return f"F.pad({d.x}, {widths}, '{mode}')" if any(widths) and max(d.shape[:-count]) <= MOST_PLANES else None


@step(1)
def step_reflect(d):
    return edge_pad(d, "reflect")


@step(1)
def step_replicate(d):
    return edge_pad(d, "replicate")


def joined(d, how, shapes, axis):
    pieces = [d.add_input(shape) for shape in shapes]
    pieces.insert(d.rng.randint(0, len(pieces)), d.x)
    return f"torch.{how}([{', '.join(pieces)}], {axis})"


@step(3)
def step_cat(d):
    axis = d.axis()
    own = d.shape[axis]
    choices = ([own], [d.rng.choice((1, 1, 2, 3))], [1, 5, size_near(d.rng, own / 4), size_near(d.rng, own * 1.5)])
    sizes = d.rng.choices(d.rng.choice(choices), k=d.rng.choice((1, 1, 2, 3)))
    return joined(d, "cat", [[*d.shape[:axis], size, *d.shape[axis + 1 :]] for size in sizes], axis)


@step(1)
def step_stack(d):
    count, axis = d.rng.choice((1, 1, 2, 3)), d.rng.randint(0, d.rank)
    return joined(d, "stack", [d.shape] * count, axis) if d.rank < MOST_RANK else None


def factor_of(d, axis):
    factors = [factor for factor in FACTORS if d.shape[axis] % factor == 0 and factor < d.shape[axis]]
    return d.rng.choice(factors) if factors else None


@step(2)
def step_reshape(d):
    axis = d.axis()
    if d.rng.random() < 0.6:
        return f"{d.x}.flatten({axis}, {axis + 1})" if d.rank > 2 and axis + 1 < d.rank else None
    factor = factor_of(d, axis)
    return f"{d.x}.unflatten({axis}, (-1, {factor}))" if factor and d.rank < MOST_RANK else None


@step(3)
def step_window(d):
    """Cuts two neighbouring axes into windows, and gives an axis of windows and one of their elements."""
    axis = d.rng.randrange(d.rank - 1)
    height, width = factor_of(d, axis), factor_of(d, axis + 1)
    if not (height and width):
        return None
    before, (rows, columns), after = d.shape[:axis], d.shape[axis : axis + 2], d.shape[axis + 2 :]
    cut = (*before, rows // height, height, columns // width, width, *after)
    return f"{d.x}.reshape{cut}.transpose({axis + 1}, {axis + 2}).reshape{(*before, -1, height * width, *after)}"


@step(1.5)
def step_repeat(d):
    axis, count = d.axis(), d.rng.choice((2, 2, 3, 4))
    if d.rng.random() < 0.5:
        return f"{d.x}.repeat_interleave({count}, {axis})"
    return f"{d.x}.repeat{tuple(count if each == axis else 1 for each in range(d.rank))}"


@step(3)
def step_broadcast(d):
    kept = d.axes(d.rank)
    shape = [size if axis in kept else 1 for axis, size in enumerate(d.shape)][kept[0] :]
    return f"({d.x} {d.rng.choice('+*')} {d.add_input(shape, permuted=0.3)})"


@step(2)
def step_pointwise(d):
    return d.rng.choice(("{}.relu()", "{}.abs()", "{}.tanh()", "F.silu({})", "({} * 0.5 + 1)")).format(d.x)


def reduced(d, name):
    axes = d.axes(d.rank - 1)
    return f"{d.x}.{name}({axes[0] if len(axes) == 1 else list(axes)})"


STEPS |= {name: (1.2, lambda d, name=name: reduced(d, name)) for name in ("sum", "amax", "mean", "var")}


@step(1.2)
def step_argmax(d):
    d.program.ranked = d.x, (axis := d.axis())
    return f"{d.x}.argmax({axis})"


@step(2)
def step_softmax(d):
    return f"{d.x}.softmax({d.axis()})"


@step(2)
def step_layer_norm(d):
    axes = d.axes(min(2, d.rank - 1))
    sizes, last = [d.shape[axis] for axis in axes], tuple(range(d.rank - len(axes), d.rank))
    if math.prod(sizes) < LEAST_NORMALISED:
        return None
    rest = ", ".join([str(sizes), *(d.add_input(sizes, permuted=0) for _ in range(d.rng.choice((0, 2))))])
    if axes == last:
        return f"F.layer_norm({d.x}, {rest})"
    return f"F.layer_norm({d.x}.movedim({axes}, {last}), {rest}).movedim({last}, {axes})"


def drafted(seed, dtype, elements):
    """With one reduction at most: a second can cancel the first, and leave only rounding errors to compare."""
    rng = random.Random(seed)
    count = rng.choice((1, 2, 2, 3, 3, 4))
    draft = Draft(rng, dtype, elements)
    kinds = draft.program.kinds
    while len(kinds) < count and draft.rank > 1 and not draft.program.ranked:
        allowed = [
            kind for kind in STEPS if kind not in kinds[-1:] and not (kind in REDUCTIONS and REDUCTIONS & {*kinds})
        ]
        (kind,) = rng.choices(allowed, [STEPS[kind][0] for kind in allowed])
        if expression := STEPS[kind][1](draft):
            draft.advance(expression)
            kinds.append(kind)
    copy = ".clone(memory_format=torch.contiguous_format)" if {*kinds} <= VIEWS else ".contiguous()"
    draft.program.expression += copy
    return draft


def generate(seed, maker):
    """Drafts a program to learn how many bytes it moves for each element, and again at the size that suits."""
    rng = random.Random(seed)
    dtype = torch.bfloat16 if rng.random() < 0.6 and maker.device == "cuda" else torch.float32
    least, most = LEAST_BYTES / maker.scale, MOST_BYTES / maker.scale
    while True:
        attempt, wanted = rng.getrandbits(64), rng.uniform(least, most)
        guess = wanted / dtype.itemsize / 2
        draft = drafted(attempt, dtype, guess * wanted / drafted(attempt, dtype, guess).moved)
        plain_copy = draft.program.kinds == ["reshape"] and not draft.program.inputs[0].is_permuted
        if least <= draft.moved <= most and not plain_copy:
            return draft.program
