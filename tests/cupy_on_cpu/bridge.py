"""Puts the stand-ins under CuPy as it is imported."""

import ctypes
import importlib.machinery
import re
import sys
import types

from .common import functions
from .compiler import Driver, Nvrtc, build, compile_module
from .libraries import CUFFT_ENTRIES, Cublas, Thrust
from .runtime import Runtime

BRIDGE = """#include <cstdint>
#include <cstddef>
struct PyObject;
extern "C" { PyObject *hooks, *PyList_GetItem(PyObject*, long), *PyObject_CallFunction(PyObject*, const char*, ...);
  long PyLong_AsLong(PyObject*); void Py_DecRef(PyObject*); int PyGILState_Ensure(); void PyGILState_Release(int);
  void PyErr_Print(); }
static long number(PyObject* o, long error) { if (!o) return error; long n = PyLong_AsLong(o); Py_DecRef(o); return n; }
"""


def bridge(name, result, parameters, index):
    """C++ for a function that calls hooks[index]. Unlike a ctypes callback, it lets exceptions through to Cython."""
    codes = "".join("O" if "PyObject" in kind else "l" for kind in parameters)
    values = "".join(f", (long)a{i}" for i in range(len(parameters)))
    call = f'PyObject_CallFunction(PyList_GetItem(hooks, {index}), "({codes})"{values})'
    if result == "status":  # a library function: it is called without the GIL
        body = f"int g = PyGILState_Ensure(), s = number({call}, -1); if (s < 0) PyErr_Print(), s = 5; "
        result, body = "int", body + "PyGILState_Release(g); return s;"
    elif "*" in result:
        result, body = "PyObject*", f"return {call};"
    else:
        body = f"return number({call}, {-1 if result == 'int' else 0});"
    return (
        f'extern "C" {result} {name}({", ".join(f"{kind} a{i}" for i, kind in enumerate(parameters))}) {{ {body} }}\n'
    )


hooks = []


def install():
    """CuPy's Cython modules find each other's C functions in __pyx_capi__ capsules, named by signature. Swap those."""
    from cupy_backends.cuda import libs
    from cupy_backends.cuda.api import driver, runtime

    api = ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(("PyCapsule_SetPointer", api))
    source, capsules = BRIDGE, {}
    for module, namespace in (runtime, Runtime), (driver, Driver), (libs.nvrtc, Nvrtc):
        for name, function in functions(namespace).items():
            setattr(module, name, function)
            if capsule := module.__pyx_capi__.get(name):
                result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", name_of(capsule).decode()).groups()
                parameters = [p for p in parameters.split(", ") if p != "void" and "__pyx_" not in p]
                source += bridge(f"shim_{name}", result, parameters, len(hooks))
                capsules[f"shim_{name}"] = capsule
                hooks.append(function)
    for name, (letters, function) in CUFFT_ENTRIES.items():
        source += bridge(f"cufft{name}", "status", [{"i": "int", "p": "long"}[c] for c in letters], len(hooks))
        hooks.append(lambda *arguments, function=function: function(*arguments) or 0)
    # The same library poses as cuFFT, which cupy.cuda.cufft links to.
    library = ctypes.CDLL(build(source, ".cc.so", "-shared", "-Wl,-soname,libcufft.so.11,--default-symver"))
    ctypes.c_void_p.in_dll(library, "hooks").value = id(hooks)
    api.Py_IncRef(ctypes.py_object(hooks))  # CuPy still frees things while Python shuts down
    for name, capsule in capsules.items():
        point(capsule, ctypes.cast(library[name], ctypes.c_void_p))
    libs.cublas = sys.modules[f"{libs.__name__}.cublas"] = types.ModuleType("cublas")
    vars(libs.cublas).update(functions(Cublas))


class ImportHook:
    """Waits for the first `import cupy`, so that a program that never asks for CuPy is left as it is."""

    def find_spec(self, name, path=None, target=None):
        if spec := importlib.machinery.PathFinder.find_spec(name) if name == "cupy" else None:
            run = spec.loader.exec_module

            def exec_module(cupy):
                install()
                run(cupy)
                cupy.cuda.compiler._compile_module_with_cache = compile_module
                vars(cupy.cuda.thrust).update(functions(Thrust))

            spec.loader.exec_module = exec_module
        return spec
