"""Numba's decorators, with a disk cache that is safe across upgrades and mends itself.

Numba compiles callees and constants into a kernel, but checks only the kernel's own file for
changes. So the cache's file names carry a digest of all the modules that this file imports.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.errors import NumbaError
from numba.extending import is_jitted, register_jitable

from convexreg.collector import collector_paused

ROOT = Path(__file__).parent
IMPORT = re.compile(rb"from convexreg([\w.]*) import (\([^)]*\)|.*)|import convexreg([\w.]+)")


def njit(*, cache: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, for a function of this package."""

    def decorate(function: Callable[..., Any]) -> Any:
        with _named_by_sources(function):
            kernel = numba.njit(cache=cache, **options)(function)
        if cache and is_jitted(kernel):
            # Numba calls this method for each new signature, to load it or to compile it.
            kernel.compile = partial(_mending, kernel, kernel.compile)  # type: ignore[method-assign]
        return kernel

    return decorate


def inner(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For a function that allocates nothing, and that only kernels call, which cache it.

    It gets no entry from Python and counts no references: for named tuples of many arrays, those
    take about as long to compile as the body does. A kernel that allocates nothing can pass
    `_nrt=False` to `njit` likewise. Numba gives that option in `register_jitable`'s docstring.
    """
    return register_jitable(_nrt=False, **options)


def cfunc(signature: str, *, cache: bool = False, **options: Any) -> Callable[[Any], Any]:
    """`numba.cfunc`. Only a function of this package may be cached."""
    build = numba.cfunc(signature, cache=cache, **options)

    def decorate(function: Any) -> Any:
        # A C function does not say where its cache is; an uncompiled kernel does.
        if not cache or not is_jitted(twin := njit(cache=True)(function)):
            return build(function)
        with _named_by_sources(function):
            return _mending(twin, build, function)

    return decorate


@contextmanager
def _named_by_sources(function: Callable[..., Any]) -> Iterator[None]:
    """Numba names the cache's files after the function, as it is called when decorated."""
    name = function.__qualname__
    function.__qualname__ = f"{name}.{_digest(function.__module__)}"
    try:
        yield
    finally:
        function.__qualname__ = name


@collector_paused()
def _mending(kernel: Any, build: Callable[[Any], Any], argument: Any) -> Any:
    """Load or compile. Files of other sources are deleted first, and damaged ones on failure."""
    function, folder = kernel.py_func, Path(kernel.stats.cache_path)
    stem, digest = Path(function.__code__.co_filename).stem, _digest(function.__module__)
    files = list(folder.glob(f"{stem}.{function.__name__}[.-]*.nb[ic]"))
    _delete([file for file in files if digest not in file.name])
    try:
        return build(argument)
    except NumbaError:
        raise
    except Exception:  # unpickling a damaged file can raise nearly anything
        _delete(files)
    return build(argument)


def _delete(files: list[Path]) -> None:
    for file in files:
        with suppress(OSError):  # another process was first, or has it open
            file.unlink()


@cache
def _digest(module: str) -> str:
    """Of the module's source, and that of the package's modules that it imports at any depth."""
    digests, waiting = {}, [module.removeprefix("convexreg")]
    while waiting:
        if (name := waiting.pop()) and name not in digests:
            digests[name], imported = _read(name)
            waiting += imported
    return sha256(b"".join(sorted(digests.values()))).hexdigest()[:12]


@cache
def _read(name: str) -> tuple[bytes, list[str]]:
    """For a name such as ".design.blocks": its source's hash, and the names that it imports."""
    path = ROOT.joinpath(*name.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if not file.is_file():  # a function or a constant
        return b"", []
    source, imported = file.read_bytes(), []
    for parent, children, whole in IMPORT.findall(source):
        imported += [whole, parent, *(parent + b"." + c for c in re.findall(rb"\w+", children))]
    return sha256(source).digest(), [name.decode() for name in imported]
