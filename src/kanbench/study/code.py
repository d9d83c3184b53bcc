"""A fingerprint of the code that a config names, so that a sweep reuses only runs of that same code.

It covers kanbench's training code, each module that the config names, and all of the user's own modules that those
import, and the versions of the libraries that they train with. Comments, docstrings and layout do not count.
"""

import ast
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from kanbench import UserError
from kanbench.training.config import import_class
from kanbench.training.run import parse

TRAINING = "kanbench.training.run"
TRAINS_WITH = ("torch", "lightning", "torchmetrics", "numpy", "sklearn")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


@dataclass(frozen=True)
class _Source:
    digest: str
    imports: frozenset[str]


# Each module's source as this process first saw it, with the spec under which Python then held it.
_first_seen: dict[str, tuple[Any, _Source]] = {}


def _spec(name: str) -> ModuleSpec | None:
    """Without importing anything. None if `name` is not a module."""
    parent, _, _ = name.rpartition(".")
    if not parent:
        return None if name == "__main__" else find_spec(name)
    package = _spec(parent)
    if package is None or not package.submodule_search_locations:
        return None
    return PathFinder.find_spec(name, list(package.submodule_search_locations))


def _file(name: str) -> Path | None:
    if name == "__main__":
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = (spec := _spec(name)) and spec.origin
    return Path(origin) if origin and origin.endswith(".py") else None


def _is_followed(name: str) -> bool:
    """Whether a module is kanbench's or the user's, not an installed library's."""
    top = name.partition(".")[0]
    if top == "kanbench":
        return True
    if top in sys.stdlib_module_names:
        return False
    path = _file(top) or _file(name)
    if path is None or "site-packages" in path.parts:
        return False
    return not any(path.resolve().is_relative_to(folder) for folder in _LIBRARIES)


@cache
def _parse(text: bytes, package: str) -> _Source:
    tree = ast.parse(text)
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            imports |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return _Source(hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), frozenset(imports))


def _source(name: str, path: Path, on_disk: bool) -> _Source:
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    seen_as, first = _first_seen.get(name, (None, None))
    is_same_import = first is not None and seen_as is loaded
    if first is not None and is_same_import and not on_disk:
        return first
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    source = _parse(path.read_bytes(), package)
    if is_same_import and loaded is not None and source != first:
        raise UserError(f"{path} has changed since this process imported it. Restart Python, or the cluster's workers.")
    _first_seen[name] = loaded, source
    return source


def _named(value: Any) -> Iterator[str]:
    """The modules of everything in a config that could be a class's or a function's path."""
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named(item)
    elif isinstance(value, str) and re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)+", value):
        yield value.rpartition(".")[0]


def named_modules(config: dict[str, Any]) -> frozenset[str]:
    baseline = config["baseline"] and import_class(config["baseline"]["class_path"])
    return frozenset([*_named(config), *getattr(baseline, "libraries", ())])


def _version(name: str) -> str:
    try:
        return str(getattr(import_module(name.partition(".")[0]), "__version__", ""))
    except ImportError:
        return ""


def fingerprint(modules: frozenset[str], on_disk: bool) -> str:
    """Of the code that this process runs. With `on_disk`, that must still be what the files hold."""
    digests = {name: _version(name) for name in TRAINS_WITH}
    waiting = [TRAINING, *modules]
    seen = set(waiting)
    while waiting:
        name = waiting.pop()
        if (path := _file(name)) is None:
            continue
        source = _source(name, path, on_disk)
        digests[name] = source.digest
        if _is_followed(name):
            # Importing a module runs its package's __init__ too.
            related = {*source.imports, name.rpartition(".")[0]} - seen - {""}
            seen |= related
            waiting += filter(_is_followed, related)
            if not name.startswith("kanbench"):  # whose optional libraries serve other runs
                libraries = {other.partition(".")[0] for other in source.imports if not _is_followed(other)}
                digests |= {other: _version(other) for other in libraries - sys.stdlib_module_names - digests.keys()}
        else:
            digests[name] += _version(name)
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:16]


_confirmed: set[str] = set()


def require(config: dict[str, Any], planned: str) -> None:
    """A worker must run the code that its point was planned with, or the result would be filed under other code."""
    if planned in _confirmed:
        return
    parse(config)  # imports what it names
    if fingerprint(named_modules(config), on_disk=False) != planned:
        raise UserError(
            "this worker's code is not what the sweep was planned with. Start the sweep, or the workers, again."
        )
    _confirmed.add(planned)
