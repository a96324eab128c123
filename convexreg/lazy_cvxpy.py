"""CVXPY, imported on first use: it takes longer to import than most fits take to run."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # introspection must not trigger the import
        raise AttributeError(name)
    import cvxpy

    return getattr(cvxpy, name)
