"""What release 0.1.0 wrote still opens and gives what it gave, and what was built against it still links."""

import lzma
import re

import numpy as np
import pytest
import torch
from conftest import BUILD, DATA, ROOT, run

import braze

RELEASE = DATA / "release-0.1.0"
X, WEIGHT = np.linspace(-3, 3, 24, dtype=np.float32).reshape(4, 6), np.arange(6, dtype=np.float32)
uniforms = braze.jit(lambda n: braze.rand([n]))


@pytest.fixture(scope="module")
def given():
    """The release's own results."""
    with np.load(RELEASE / "results.npz") as results:
        return {name: torch.from_numpy(array) for name, array in results.items()}


@pytest.fixture
def philox():
    generator = braze.Generator()
    generator.set_state((RELEASE / "philox.state").read_bytes())
    return generator


def test_exported_file(given, philox, device):
    got = braze.load(RELEASE / "noisy_tanh.braze")(torch.tensor(X, device=device), 2.5, random=philox)
    torch.testing.assert_close(got.cpu(), given["noisy_tanh"])


def test_printed_text(given, philox, device):
    x, weight = (torch.tensor(each, device=device) for each in (X, WEIGHT))
    *arrays, count = braze.parse((RELEASE / "program.ir").read_text())(x, weight, 1.5, 7, random=philox)
    expected = [given[f"program{name}"] for name in (0, 1, 2, "_x")]
    torch.testing.assert_close([*arrays, x], expected, check_device=False)
    assert count == given["program3"]


def test_philox_state(given, philox, device):
    assert (philox.seed, philox.offset) == (0x0123456789ABCDEF, 4)
    assert torch.equal(uniforms(33, random=philox, like=torch.empty(0, device=device)).cpu(), given["philox"])


def test_mtgp32_state(given, device):
    generator, values = braze.Generator(0, "mtgp32"), torch.empty(200, 256, device=device)
    generator.set_state(state := lzma.decompress((RELEASE / "mtgp32.state.xz").read_bytes()))
    assert generator.get_state() == state
    generator.fill(values)
    assert torch.equal(values[:, ::64].cpu(), given["mtgp32"])
    assert torch.equal(uniforms(33, random=generator, like=values).cpu(), given["mtgp32_fused"])


def test_layouts_constants_and_prototypes():
    """The layouts are those of 64-bit Linux. C refuses a second declaration that has another type."""
    facts = [f'_Static_assert({fact}, "");' for fact in (RELEASE / "layout.txt").read_text().splitlines()]
    source = "\n".join(["#include <braze.h>", *facts, (RELEASE / "functions.txt").read_text()])
    run("cc", "-xc", "-fsyntax-only", f"-I{ROOT}/include", "-", input=source)


def test_exported_symbols():
    def functions_in(path):
        return set(re.findall(r"^\w.*?\b(bz_\w+)\(", path.read_text(), re.MULTILINE))

    listed = run("nm", "-D", "--defined-only", BUILD / "libbraze.so.1").stdout
    exported = {line.split()[-1] for line in listed.splitlines()}
    assert functions_in(RELEASE / "functions.txt") <= exported == functions_in(ROOT / "include/braze.h")
