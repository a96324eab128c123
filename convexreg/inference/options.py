"""The options of `infer` that its methods read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from convexreg.estimators.information import SANDWICHES, is_least_squares
from convexreg.losses import Loss
from convexreg.parameters import check_choice, check_number


@dataclass(frozen=True)
class Options:
    sigma: float | None
    condition: str
    errors: str
    held_out: float
    random_state: Any

    def __post_init__(self) -> None:
        check_choice(self.condition, "condition", ("columns", "signs"))
        kinds = ("auto", "classical", "robust", *SANDWICHES, "bootstrap")
        check_choice(self.errors, "errors", kinds)
        if check_number(self.held_out, "held_out", most=1, open_below=True) == 1:
            raise ValueError("held_out must be below 1, or no row is left to select on.")
        if self.sigma is not None:
            check_number(self.sigma, "sigma", open_below=True)
            if not self.classical:
                raise ValueError(f"sigma is for classical errors, not errors={self.errors!r}.")

    def require_suited(self, loss: Loss) -> None:
        if self.sigma is not None and not is_least_squares(loss):
            raise ValueError("sigma is the errors' standard deviation, for the squared loss only.")

    @property
    def classical(self) -> bool:
        """Whether the errors may be taken to have one variance."""
        return self.errors in ("auto", "classical")
