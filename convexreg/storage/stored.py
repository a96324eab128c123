"""The base of every class that a user may pickle."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import MISSING, fields, is_dataclass
from pickle import UnpicklingError
from typing import Any, ClassVar, Self

from convexreg.storage import history
from convexreg.storage.history import State
from convexreg.storage.packing import pack, unpack


class Stored:
    """Pickles its attributes as plain data, with the number of their format."""

    #: Attributes that are left out, because the object rebuilds them when it needs them.
    _not_stored: ClassVar[tuple[str, ...]] = ()

    def __getstate__(self) -> State:
        kept = {name: value for name, value in vars(self).items() if name not in self._not_stored}
        return {"convexreg_format": history.FORMAT, "attributes": pack(kept)}

    def __setstate__(self, state: State) -> None:
        written = state.get("convexreg_format", 1)
        if written > history.FORMAT:
            raise UnpicklingError(
                f"This {type(self).__name__} was saved by a newer convexreg, in format {written}; "
                f"this one reads formats up to {history.FORMAT}. Upgrade convexreg to open it."
            )
        attributes = unpack(state["attributes"]) if written > 1 else dict(state)
        own = [cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("convexreg")]
        for since, name, upgrade in history.UPGRADES:
            if written < since and name in own:
                upgrade(attributes)
        vars(self).update(_defaults(type(self)) | attributes)

    # A copy stays in this process, so it shares its functions and skips the packing.

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = object.__new__(type(self))
        vars(other).update(deepcopy(vars(self), memo))
        return other


def _defaults(cls: type) -> State:
    """For the parameters and fields that the class has gained since a pickle was written."""
    defaults = {}
    for field in fields(cls) if is_dataclass(cls) else ():
        if field.default is not MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not MISSING:
            defaults[field.name] = field.default_factory()
    return defaults
