"""Every name and keyword that the other tests used on the stand-in exists in the real CuPy. This file runs last."""

import functools
import importlib
import importlib.util
import inspect
import re

import pytest
import standin


@pytest.mark.skipif(importlib.util.find_spec("cupy") is None, reason="CuPy is not installed")
@pytest.mark.filterwarnings("ignore")
def test_cupy_has_all_that_we_call():
    if not standin.used:
        pytest.skip("no other test has used the stand-in")
    roots = {"cupy": importlib.import_module("cupy"), "cupyx": importlib.import_module("cupyx")}
    importlib.import_module("cupyx.scipy.fft")
    missing = []
    for path, keywords in standin.used.items():
        root, *names = path.split(".")
        try:
            member = functools.reduce(getattr, names, roots[root])
        except AttributeError:
            missing.append(path)
            continue
        missing += [f"{path}({keyword}=)" for keyword in keywords - keywords_of(member, roots["cupy"])]
    assert not missing


def keywords_of(function, cupy):
    if isinstance(function, cupy.ufunc) or type(function).__name__ == "_GUFunc":
        return {"out", "dtype"}
    try:
        return set(inspect.signature(function).parameters)
    except (ValueError, TypeError):  # compiled methods give their signature in the first line of their docstring
        return set(re.findall(r"\w+", (function.__doc__ or "").partition("\n")[0]))
