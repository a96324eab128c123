"""Each loss once, as a function of y and the linear predictor. A loss never sees X."""

from typing import Any

from convexreg.losses.base import CustomLoss, Loss
from convexreg.losses.cox import Cox
from convexreg.losses.glm import Gamma, Logistic, Poisson, Tweedie
from convexreg.losses.multinomial import Multinomial
from convexreg.losses.residual import Absolute, Huber, Quantile, Sqrt, Squared
from convexreg.losses.smooth import Likelihood, RowLoss, SmoothLoss

SQUARED = Squared()
NAMED: dict[str, Loss] = {
    "squared": SQUARED,
    "absolute": Absolute(),
    "sqrt": Sqrt(),
    "logistic": Logistic(),
    "multinomial": Multinomial(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "cox": Cox(),
}


def get_loss(loss: Any) -> Loss:
    """From a `Loss`, a name, or a CVXPY function of y and the fitted values."""
    if loss is None:
        return SQUARED
    if isinstance(loss, str):
        if loss not in NAMED:
            raise ValueError(
                f"loss must be one of {list(NAMED)}, an object from convexreg.losses such as "
                f"Huber(1.0), or a function; got {loss!r}."
            )
        return NAMED[loss]
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise TypeError(f"loss must be an instance: write {loss.__name__}(...).")
    if not callable(loss):
        raise TypeError("loss must be a function, such as lambda y, fit: cp.abs(y - fit).")
    return CustomLoss(loss)


__all__ = [
    "Absolute",
    "Cox",
    "CustomLoss",
    "Gamma",
    "Huber",
    "Likelihood",
    "Logistic",
    "Loss",
    "Multinomial",
    "Poisson",
    "Quantile",
    "RowLoss",
    "SmoothLoss",
    "Sqrt",
    "Squared",
    "Tweedie",
    "get_loss",
]
