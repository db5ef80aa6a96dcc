"""Each code block of the manual runs alone, and the generated reference is current."""

import os
import sys
from pathlib import Path

import numpy_page
import pytest
import python_page
from conftest import BUILD, ROOT, examples_in, run

BLOCKS = [
    pytest.param(language, block, id=f"{page.name}-{language}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for language in ("python", "c", "sh")
    for index, block in enumerate(examples_in(page, language))
]


@pytest.mark.parametrize(("language", "block"), BLOCKS)
def test_example(language, block, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (source := tmp_path / f"example.{language}").write_text(block)
    if language == "c":
        flags = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lbraze"]
        run("cc", source, *flags, "-o", tmp_path / "example")
    words = {"python": [sys.executable, source], "c": ["./example"], "sh": ["sh", "-e", source]}[language]
    run(*words, cwd=tmp_path, env={"PATH": f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"})


def test_sampling_example():
    assert run(sys.executable, ROOT / "examples/sampling.py").stdout.count("logits on the") == 2


@pytest.mark.parametrize("maker", [python_page, numpy_page])
def test_reference_is_current(maker):
    assert maker.PAGE.read_text() == maker.page(), "run make docs"
