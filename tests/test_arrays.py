"""What Braze takes from other libraries, and what it owes them."""

import ctypes

import numpy as np
import pytest
import torch

import braze

PINNED, MANAGED = 3, 13
doubled = braze.jit(lambda x: x * 2)
bumped = braze.jit(lambda x: x.add_(1))
added = braze.jit(lambda x, y: x + y)


class Unversioned:
    """A producer from before DLPack 1."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Relabelled(Unversioned):
    """A producer that gives its memory as that of another kind of device."""

    def __init__(self, array, kind):
        self.array, self.kind = array, kind

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(**keywords)
        pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        managed = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_int32.from_address(managed + 40).value = self.kind  # dl_tensor.device.device_type
        return capsule

    def __dlpack_device__(self):
        return self.kind, 0


def test_a_capsule_with_no_version_is_read_only():
    x = np.arange(3.0)
    assert doubled(Unversioned(x)).tolist() == [0, 2, 4]
    with pytest.raises(ValueError, match="read-only"):
        bumped(Unversioned(x))
    with pytest.raises(TypeError, match="can be written to"):
        doubled(x, out=Unversioned(x))
    assert x.tolist() == [0, 1, 2]


@pytest.mark.gpu  # the machines that have JAX
def test_a_jax_array_stays_as_it_is():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.arange(3, dtype=np.float32), jax.devices("cpu")[0])
    with pytest.raises(ValueError, match="read-only"):
        bumped(x)
    assert doubled(x).tolist() == [0, 2, 4]


@pytest.mark.parametrize("kind", [PINNED, MANAGED])
def test_pinned_and_managed_memory_on_the_cpu(kind):
    x = np.arange(3.0)
    for array in (Relabelled(x, kind), np.from_dlpack(Relabelled(x, kind))):
        np.testing.assert_array_equal(added(array, torch.ones(3)), x + 1)
        np.testing.assert_array_equal(braze.jit(lambda x: x[1:])(array), x[1:])
    bumped(Relabelled(x, kind))
    assert x.tolist() == [1, 2, 3]


@pytest.mark.gpu
def test_pinned_and_managed_memory_with_a_gpu():
    cupy = pytest.importorskip("cupy")
    pinned = torch.arange(3.0).pin_memory()
    assert doubled(pinned).tolist() == doubled(Unversioned(pinned)).tolist() == [0, 2, 4]
    managed = cupy.ndarray(3, "f", cupy.cuda.malloc_managed(12))
    managed[...] = cupy.arange(3)
    bumped(managed)
    assert isinstance(doubled(managed), cupy.ndarray)
    assert added(Unversioned(managed), torch.ones(3, device="cuda")).tolist() == [2, 3, 4]
    assert doubled(Unversioned(managed)).tolist() == [2, 4, 6]
    assert isinstance(braze.jit(lambda n: braze.ones([n]))(2, like=managed), cupy.ndarray)


@pytest.mark.gpu
def test_cupy_arrays_are_written_and_viewed():
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(4.0)
    view = braze.jit(lambda x: x.add_(1)[1:])(x[::-1])
    assert (x.tolist(), view.tolist()) == ([1, 2, 3, 4], [3, 2, 1])
    doubled(x[:2], out=x[2:])
    assert x.tolist() == [1, 2, 2, 4]


@pytest.mark.gpu
def test_a_call_waits_for_the_other_library_s_stream():
    cupy = pytest.importorskip("cupy")
    x, y, side = torch.zeros(999, device="cuda"), cupy.zeros(999, "f"), torch.cuda.Stream()
    theirs = cupy.cuda.Stream(non_blocking=True)
    for warming in (True, False):  # the first round compiles, which would outlast the sleep
        torch.cuda.synchronize()
        with theirs:
            with torch.cuda.stream(torch.cuda.ExternalStream(theirs.ptr)):
                torch.cuda._sleep(10**8)
            y += 1
            with torch.cuda.stream(side):
                assert added(x, y).sum().item() == 999 * (1 if warming else 3)
                torch.cuda._sleep(10**8)
                x += 1
                assert added(y, x).sum().item() == 999 * (2 if warming else 4)


@pytest.mark.gpu
def test_a_cupy_array_in_a_captured_call():
    cupy = pytest.importorskip("cupy")
    x, y = torch.zeros(9, device="cuda"), cupy.ones(9, "f")
    added(x, y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total = added(x, y)
    x.fill_(2)
    graph.replay()
    assert total.tolist() == [3] * 9


def test_each_write_moves_the_version():
    over_list = braze.parse(
        "graph(%xs : Tensor[]):\n %one : int = prim::Constant[value=1]()\n = aten::_foreach_add_(%xs, %one)\n return ()"
    )
    array = np.ones(2, np.float32)
    for write in (
        lambda x: braze.jit(lambda a, b: b.add_(a))(array, x),
        lambda x: braze.jit(lambda a, b: b.add_(a.add_(1)))(x, array),
        lambda x: over_list([array, x]),
        lambda x: doubled(array, out=x),
        lambda x: braze.Generator(1, "mtgp32").fill(x),
    ):
        x = torch.ones(2)
        product = x * torch.ones(2, requires_grad=True)
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()
    x, state = torch.ones(2), torch.tensor([1, 0])
    braze.jit(lambda a, b: a.add_(b.rand_like()))(array, x, random=braze.Random(state))
    assert (x._version, state._version) == (0, 1)


def test_a_numpy_scalar_acts_as_a_number():
    scalar = np.float32(2)
    assert (bumped(scalar), scalar) == (3, 2)


def test_zeros_without_memory(device):
    x = torch.ones(5, device=device, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert zeros._is_zerotensor()
    assert added(zeros[1:], x.detach()[1:]).tolist() == [1] * 4


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_arrays_with_another_meaning_are_refused(tmp_path):
    for array in (np.ma.array([1.0, 2.0], mask=[0, 1]), np.matrix([[1.0, 2.0]])):
        for _ in range(2):
            with pytest.raises(TypeError, match=f"a {type(array).__name__} has an arithmetic of its own"):
                doubled(array)
    with pytest.raises(braze.Error, match=r">f4.*byte order"):
        doubled(np.ones(2, ">f4"))
    with pytest.raises(braze.Error, match="datetime64"):
        doubled(np.zeros(2, "M8[s]"))
    mapped = np.memmap(tmp_path / "mapped", np.float32, "w+", shape=2)
    assert doubled(bumped(mapped)).tolist() == [2, 2]
