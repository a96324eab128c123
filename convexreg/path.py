"""Certified fits along a grid of levels."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from convexreg import plots
from convexreg.arrays import Floats, Indices
from convexreg.design.prediction import LinearMap
from convexreg.design.responses import StackedColumns
from convexreg.fitting import Result
from convexreg.losses import SQUARED, CustomLoss, Loss, SmoothLoss
from convexreg.model.risk import SquaredRisk
from convexreg.parameters import check_number
from convexreg.predictor import Predictor
from convexreg.storage import Stored
from convexreg.summary import title_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Path(Predictor, Stored):
    """One row for each point, in the order that the levels were given.

    Attributes:
        lams, ts: Both levels: the one that was given, and the one read back.
        coefs, intercepts: In the user's units; `coefs` is (points, p), or (points, K, p) for
            K responses or classes.
        losses: The loss f(β).
        deviance_explained: For a likelihood, or R² for least squares; otherwise None.
        gaps: The certified relative duality gaps.
        solver: The solver that found them.
        title: The estimator's name, for plots.
    """

    _loss: Loss = SQUARED
    #: For a classifier, the sorted labels.
    classes: Any = None
    deviance_explained: Any = None
    title = ""
    #: The further term that the levels are of, if they are of one.
    _term: str | None = None
    #: The estimator's `groups` in a tuple, which is empty if it takes none.
    _groups: tuple[Any, ...] = ()

    def __init__(self, result: Result, model: Any = None) -> None:
        found, design = result.assessment, result.problem.design
        self.lams, self.ts = found.lam, found.penalty
        self.losses, self.gaps = found.loss, found.gap
        if result.problem.risk.smooth or isinstance(result.problem.risk, SquaredRisk):
            self.deviance_explained = result.deviance_explained()
        self.coefs, self.intercepts = result.coefficients()
        self.solver, self._term = (
            result.solver,
            (None, *result.problem.names)[result.problem.varied],
        )
        if model is not None:
            self.title = title_of(model)
            self._groups = (copy(model.groups),) if hasattr(model, "groups") else ()
        self._columns, self._to_user = design.columns, design.to_user
        if not isinstance(loss := result.problem.loss, CustomLoss):  # which has no link
            self._loss, self.classes = loss, design.classes

    def __len__(self) -> int:
        return len(self.lams)

    def __repr__(self) -> str:
        return (
            f"<Path of {len(self)} points, λ from {self.lams.max():.4g} to {self.lams.min():.4g}, "
            f"by {self.solver}; largest gap {self.gaps.max():.1e}>"
        )

    @property
    def names(self) -> list[str]:
        return self._columns.shared.names

    @property
    def standardized_coefs(self) -> Floats:
        """The β that the penalty sees."""
        return self.coefs / self._columns.shaped(np.where(self._to_user > 0, self._to_user, 1.0))

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """For a classifier: (rows, points, classes)."""
        if self.classes is None:
            raise ValueError("predict_proba needs a classifier, such as loss='logistic'.")
        return self._apply(self._loss.probabilities, X, offset)

    def _linear_map(self) -> LinearMap:
        return LinearMap(self._columns, "the path", np.moveaxis(self.coefs, -1, 0), self.intercepts)

    def _outcome(self) -> tuple[Loss, Any]:
        return self._loss, self.classes

    def to_frame(self) -> pd.DataFrame:
        """The levels, gap and intercept of each point, then its coefficients by name.

        With several responses or classes, a point has a row for each.
        """
        facts = {"lam": self.lams, "t": self.ts, "gap": self.gaps, "intercept": self.intercepts}
        if isinstance(self._loss, SmoothLoss):
            facts["deviance_explained"] = self.deviance_explained
        return self._with_coefficients(facts)

    def _with_coefficients(self, facts: dict[str, Any]) -> pd.DataFrame:
        """A predictor that is named like a fact becomes "coef[name]"."""
        index: pd.Index = pd.RangeIndex(len(self))
        if isinstance(columns := self._columns, StackedColumns):
            levels: list[Any] = [index, columns.responses]
            index = pd.MultiIndex.from_product(levels, names=["point", columns.kind])
        table = pd.DataFrame(
            {k: np.repeat(v, len(index) // v.size) for k, v in facts.items()}, index
        )
        labels = [f"coef[{name}]" if name in facts else name for name in self.names]
        coefs = pd.DataFrame(self.coefs.reshape(len(index), -1), index, labels)
        return pd.concat([table, coefs], axis=1)

    def plot(
        self, against: str = "lam", ax: Axes | None = None, mark: Any = None, response: Any = None
    ) -> Figure:
        """The standardized coefficients against "lam" or "t", with the first to enter named.

        `mark` draws a line at a level, or at that of a fitted estimator or `Tuned`. With several
        responses or classes, `response` names the one to draw.
        """
        if against not in ("lam", "t"):
            raise ValueError(f"against must be 'lam' or 't'; got {against!r}.")
        betas, (codes, names) = self.standardized_coefs, self.colour_groups()
        title = f"{self.title}: coefficient path" if self.title else ""
        if response is not None:
            rows = getattr(self._columns, "responses", [])
            if response not in rows:
                raise ValueError(f"response must be one of this path's, {rows}; got {response!r}.")
            betas, title = (
                betas[:, rows.index(response)],
                f"{title} of {getattr(self._columns, 'kind', '')} {response}",
            )
            codes = self._columns.shaped(codes)[rows.index(response)]
        return plots.coefficient_paths(
            self.lams if against == "lam" else self.ts,
            betas.reshape(len(self), -1),
            (codes, names),
            against,
            ax,
            title=title,
            term=self._term,
            mark=None if mark is None else self._marked(mark, against),
        )

    def colour_groups(self) -> tuple[Indices, list[str]]:
        """Each column's group and each group's name. Without groups, each column is one."""
        names = self._columns.names
        if not self._groups:
            return np.arange(len(names)), names
        codes, labels = self._columns.named_groups(*self._groups)
        firsts, sizes = np.unique(codes, return_index=True, return_counts=True)[1:]
        return codes, [
            label if isinstance(label, str) else f"group {label}" if size > 1 else names[first]
            for label, first, size in zip(labels, firsts, sizes, strict=True)
        ]

    def _marked(self, mark: Any, against: str) -> tuple[str, float]:
        symbol = "λ" if against == "lam" else "t"
        if hasattr(mark, "fit"):
            check_is_fitted(mark)
            symbol = "tuned " * hasattr(mark, "best_params_") + symbol
            mark = mark.terms_[against][self._term] if self._term else getattr(mark, f"{against}_")
        level = check_number(mark, "mark")
        return f"{symbol} = {level:.4g}", level
