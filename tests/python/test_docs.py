"""The examples in the manual run, and the stubs match the module."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import poolc


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_examples(page):
    text = (Path(__file__).parents[2] / page).read_text()
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, page, None, 0))
    assert results.attempted > 0
    assert results.failed == 0


def test_the_modules_example():
    assert tuple(doctest.testmod(poolc)) == (0, 2)


def test_the_stubs_name_what_the_module_has(tmp_path):
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "poolc._native"], check=True, cwd=tmp_path)
