"""Reads functions that cloudpickle stored. Their bytecode would crash another version of Python."""

from __future__ import annotations

import dis
import pickle
import re
import sys
from functools import partial
from io import BytesIO
from types import CodeType
from typing import Any, NoReturn

PYTHON = "{}.{}".format(*sys.version_info)


class ForeignFunction:
    """Stands in for a function whose code belongs to another version of Python."""

    def __init__(self, name: str, python: str | None) -> None:
        self.__name__ = name
        self.origin = f"Python {python}" if python else "another version of Python"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"The function {self.__name__} was saved by {self.origin}, and cannot run on Python "
            f"{PYTHON}. The model still predicts. To refit it, give the function again, as in "
            "model.set_params(constraints=...), or open the original file where it was saved."
        )

    def __repr__(self) -> str:
        return f"<function {self.__name__} saved by {self.origin}>"


def load_functions(data: bytes, python: str | None) -> Any:
    """What cloudpickle wrote on that version of Python; None if nobody noted which."""
    return _Unpickler(data, python).load()


class _Unpickler(pickle.Unpickler):
    """Intercepts the three calls by which cloudpickle's files build a function."""

    def __init__(self, data: bytes, python: str | None) -> None:
        super().__init__(BytesIO(data))
        self.python = python

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle"):
            if name == "_builtin_type":
                return lambda kind: self._code if kind == "CodeType" else found(kind)
            if name in ("_make_function", "_function_setstate"):
                return partial(_unless_foreign, found)
        return found

    def _code(self, *parts: Any) -> CodeType | ForeignFunction:
        bytecode, constants, name = parts[6], parts[7], parts[11]
        native = self.python == PYTHON if self.python else _is_native(bytecode)
        if native and not any(isinstance(inner, ForeignFunction) for inner in constants):
            return CodeType(*parts)
        return ForeignFunction(name, self.python)


def _unless_foreign(step: Any, subject: Any, *arguments: Any) -> Any:
    return subject if isinstance(subject, ForeignFunction) else step(subject, *arguments)


def _is_native(bytecode: bytes) -> bool:
    """Versions differ in how they number their instructions, or in the room left after each."""
    sample = compile("lambda b: f(b.x[0] < b + 1)", "", "eval").co_consts[0]
    found, own = _cache_sizes(bytecode), _cache_sizes(sample.co_code)
    known = dis.opmap["RESUME"] in found and found.keys() <= set(dis.opmap.values())
    return known and all(own.get(opcode, size) == size for opcode, size in found.items())


def _cache_sizes(bytecode: bytes) -> dict[int, int]:
    """For each opcode, the number of empty words that follow it."""
    return {run[0]: len(run) - 1 for run in re.findall(rb"[^\0]\0*", bytecode[::2])}
