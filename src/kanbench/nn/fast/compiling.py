"""Compiles the kernels, and keeps the compiled code between runs."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
import platformdirs
from filelock import FileLock

_HERE = Path(__file__).parent
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}  # full fast-math would lose NaNs
helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
inline = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)

# Spent so far on compiling kernels or loading them, which a run's times leave out.
seconds = 0.0
cpu_seconds = 0.0


@cache
def cache_folder() -> Path | None:
    """The first place that can be written. Its name covers all the sources: Numba watches only a kernel's own file."""
    sources = b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.py")))
    name = f"kernels-{hashlib.sha256(sources).hexdigest()[:12]}"
    places = (os.environ.get("NUMBA_CACHE_DIR"), str(_HERE / "__pycache__"), platformdirs.user_cache_dir("kanbench"))
    for place in filter(None, places):
        folder = Path(place, name).absolute()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return folder
    return None


def kernel(function: Callable[..., Any], boundscheck: bool = False) -> Any:
    """`njit` for a function that Python calls."""
    folder = cache_folder()
    settings: Any = numba.config
    numbas_folder = settings.CACHE_DIR
    settings.CACHE_DIR = str(folder)
    try:
        dispatcher = numba.njit(nogil=True, cache=folder is not None, boundscheck=boundscheck, **_OPTIONS)(function)
    finally:
        settings.CACHE_DIR = numbas_folder
    compile_now = dispatcher.compile

    def compile_alone(signature: Any) -> Any:
        global seconds, cpu_seconds
        # Not `+=` afterwards: a kernel that calls another compiles it within this time.
        start, cpu_start = time.perf_counter() - seconds, time.process_time() - cpu_seconds
        # Two processes that add to Numba's index at once can file one's code under the other's signature.
        with FileLock(folder / ".lock", is_singleton=True) if folder else nullcontext():
            compiled = compile_now(signature)
        seconds = time.perf_counter() - start
        cpu_seconds = time.process_time() - cpu_start
        return compiled

    dispatcher.compile = compile_alone
    return dispatcher
