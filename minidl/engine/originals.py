"""Whether plain code is still the code that the engine was written to match. If it is not, the plain code must run.

``originals.json`` holds a checksum of each plain file, which shows an edit. What the modules and their classes held
when minidl was imported shows a function that has been replaced since.
"""

import functools
import json
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import elementwise_losses, layers, optim  # noqa: F401 (so that they are there to be looked at)
from .policy import notice

PACKAGE = __package__.rpartition(".")[0]
CHECKSUMS: dict[str, int] = json.loads(Path(__file__).with_suffix(".json").read_bytes())  # by module


def checksum(module: Any) -> int | None:
    """``None`` where minidl is installed without its source, which nobody can then edit."""
    source = module.__loader__.get_source(module.__name__)
    return source and zlib.crc32(source.encode())


@functools.cache
def _is_edited(name: str) -> bool:
    return checksum(sys.modules[f"{PACKAGE}.{name}"]) not in (CHECKSUMS[name], None)


def is_unedited(name: str) -> bool:
    """For a module that is imported already, such as ``"layers.affine"``."""
    if _is_edited(name):
        notice(f"{name.replace('.', '/')}.py has been edited, so its code runs in place of the engine's")
    return not _is_edited(name)


def _functions(owner: Any) -> dict[str, Any]:
    """Also its classes and properties, and the modules that it has imported."""
    return {name: x for name, x in vars(owner).items() if callable(x) or isinstance(x, property | ModuleType)}


def _home(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
    return str(name).removeprefix(f"{PACKAGE}.")


_modules = {name: sys.modules[full] for name in CHECKSUMS if (full := f"{PACKAGE}.{name}") in sys.modules}
_classes = [x for m in _modules.values() for x in vars(m).values() if isinstance(x, type) and _home(x) in _modules]
_at_import = {owner: _functions(owner) for owner in (*_modules.values(), *_classes)}
_namespaces, _last_seen = list(map(vars, _at_import)), list[dict[str, Any]]()
for _name in _modules:
    _is_edited(_name)  # now, while the files are as Python has just read them


def look_again() -> object:
    """Notice any assignment in a plain module or class. Returns an object that stays the same until there is one."""
    global _last_seen
    try:
        same = _namespaces == _last_seen
    except Exception:  # somebody keeps an array there, and has replaced it
        same = False
    if not same:
        is_unchanged.cache_clear()
        _last_seen = list(map(dict, _namespaces))
    return _last_seen


@functools.cache
def is_unchanged(thing: Any) -> bool:
    """For a plain class or function, with its bases and all that their files import. ``look_again`` must come first."""
    classes = getattr(thing, "__mro__", [thing])
    names = sorted({*map(_home, classes)} & _modules.keys())
    for name in names:  # which grows
        names += sorted({*map(_home, _at_import[_modules[name]].values())} & _modules.keys() - {*names})
    owners = [*map(_modules.get, names), *(kind for kind in classes if kind in _at_import)]
    return all(map(is_unedited, names)) and all(_functions(owner) == _at_import[owner] for owner in owners)


def is_original(thing: Any) -> bool:
    """``is_unchanged``, as of now."""
    look_again()
    return is_unchanged(thing)


def why_own_code(thing: Any) -> str:
    """The one place that says why a layer or an optimizer must run as written, if so. ``look_again`` comes first."""
    kind: type = type(thing)
    if has_own_methods(thing):
        return "a method has been replaced"
    if not is_built_in(thing) and not is_elementwise(thing):
        return "it is your own class, which does not set elementwise = True"
    return "" if is_unchanged(kind) else "its code has been edited or replaced"


def is_built_in(thing: Any) -> bool:
    return _is_ours(thing.__class__)


@functools.cache
def _is_ours(kind: Any) -> bool:
    return kind in _at_import or kind.__module__ == f"{__package__}.auto"


def is_elementwise(thing: Any) -> bool:
    """The flag is its author's promise, so it counts only on the class that sets it."""
    return vars(type(thing)).get("elementwise") is True


def has_own_methods(thing: Any) -> bool:
    """Whether a method has been replaced on the object itself."""
    return not _method_names(thing.__class__).isdisjoint(vars(thing))


@functools.cache
def _method_names(kind: Any) -> set[str]:
    names = set(dir(kind)) - {"__annotations__"}  # asking for those would write them into the class
    return {name for name in names if callable(getattr(kind, name))}
