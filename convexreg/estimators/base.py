"""What every estimator does: state a problem on the data, and solve it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from convexreg import fitting
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators import explanation
from convexreg.estimators.fitted import Fitted
from convexreg.estimators.reading import Reader
from convexreg.estimators.tags import with_loss
from convexreg.estimators.terms import nested_parameters, read_terms, take_nested, term_names
from convexreg.losses import CustomLoss, get_loss
from convexreg.model import Constraints, Declaration, Form, Problem, Term
from convexreg.parameters import check_choice, check_number
from convexreg.penalties import Penalty
from convexreg.solvers import Solver
from convexreg.storage import Stored
from convexreg.summary import Summary
from convexreg.threads import sparing_threads

T = TypeVar("T")
P = TypeVar("P", bound=Problem)


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator(cls: type[T]) -> type[T]:
    """Write the keyword-only `__init__` that scikit-learn expects, with inherited parameters."""
    return dataclass(kw_only=True, repr=False, eq=False)(cls)


@estimator
class Estimator(Reader, Fitted, Stored, BaseEstimator):
    """A linear model that is declared as an optimization problem and fitted with a certificate.

    Parameters:
        formula: Such as "y ~ bs(age, df=4) + region * income". Its terms replace the columns of X,
            and its left side is the response wherever y is not given.
        loss: A name such as "squared" or "logistic", an object from `losses`, or a convex CVXPY
            function `loss(y, fitted)` with an entry for each row, to be weighted and summed.
        terms: Further penalties: a dict from names to `Term`s. `set_params(name__lam=...)`
            changes one.
        constraints: A function from the coefficients, in the user's units, to a list or a dict
            of convex CVXPY constraints. It may take them by name, as in `b["dose"]`.
        fit_intercept: Whether to fit an intercept. It is never penalized.
        standardize: Whether the penalty sees the coefficients of columns with mean square 1.
        class_weight: For a classifier, "balanced" or a dict of weights by label.
        solver: "auto", a name from `available_solvers()`, or a `Solver`.
        solver_options: Passed to the solver.
        tol: The largest gap, KKT residual and violation that count as optimal.
        warm_start: Whether `fit` may start from the last fit. The answer is the same.

    Attributes:
        coef_, intercept_: In the user's units.
        classes_: For a classifier, the sorted labels.
        standardized_coef_: The β that the penalty sees.
        lam_, t_: Both levels: the one that was given, and the one read back.
        terms_: Both levels of each further term.
        multipliers_: The multipliers of the user's constraints, as a list or a dict.
        deviance_, null_deviance_: For a likelihood: at the fit, and with every slope 0.
        certificate_: The proof.
    """

    terms: dict[str, Term] | None = None
    constraints: Callable[[Any], Any] | None = None
    solver: str | Solver = "auto"
    solver_options: dict[str, Any] | None = None
    tol: float = 1e-6
    warm_start: bool = False

    #: What its certificate rests on, if not on a dual.
    _proof: ClassVar[str | None] = None
    #: The unfitted `Tuned` that chose its level, which `infer` must repeat.
    _tuner = None  # type: Any
    #: For a warm start, the last fit's constraints as they were read.
    _reading = None  # type: Any
    _not_stored = ("_reading",)

    @sparing_threads
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Solve the problem and certify the answer. `offset` is added to the linear predictor."""
        self._given_level()  # a missing level is reported before any work
        return self.fit_design(self.prepare(X, y, sample_weight, offset))

    def declare(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Declaration:
        """The textbook CVXPY problem on the standardized data, unsolved."""
        return self.posed(self.prepare(X, y, sample_weight, offset)).declare()

    def explain(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Summary:
        """What is recognized in the model, which solver it goes to and why, and what is proved.

        Without a level, that is for a path. Only a first stage is fitted.
        """
        return explanation.explain(self, self.prepare(X, y, sample_weight, offset))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return (nested_parameters(self.terms) if deep else {}) | super().get_params(deep)

    def set_params(self, **parameters: Any) -> Self:
        self.__dict__.pop("_tuner", None)
        terms = take_nested(parameters.get("terms", self.terms), parameters)
        return super().set_params(**parameters | {"terms": terms})

    # The steps of a fit, for the layers above: tuning reuses a design, and benchmarks a problem.

    @abstractmethod
    def problem(self, design: Design) -> Problem:
        """The model on this design, at no particular level."""

    def posed(self, design: Design) -> Problem:
        """The problem at this estimator's own level."""
        return self._at_own_level(self.problem(design))

    def varying(self, design: Design, over: str | None) -> Problem:
        """The problem whose varied term is the further one `over`, or else the estimator's own."""
        if over is None:
            return self.problem(design)
        check_choice(over, "over", tuple(term_names(self)))
        model = copy(self).set_params(**{f"{over}__lam": 0.0})  # whatever level it had is replaced
        return self._at_own_level(model.problem(design)).over(over)

    @property
    def leading_term(self) -> str | None:
        """For a model with no penalty of its own, the term that paths and tuning run over."""
        return None

    def prices(self, over: str | None) -> dict[str, float]:
        """The levels that grow with the total weight, as the loss does, while `over` is tuned."""
        levels = {"lam": 0.0 if over == "lam" else getattr(self, "lam", None)}
        levels |= {f"{name}__lam": term.lam for name, term in (self.terms or {}).items()}
        return {name: level for name, level in levels.items() if level is not None}

    def levels(self, problem: Problem, name: str, values: Floats) -> tuple[Form, Floats]:
        """The form and its levels, for values of the parameter `name`."""
        if name == "s":
            return "t", fitting.resolve_shares(problem, values)
        return ("lam" if name == "lam" else "t"), values

    def settings(self) -> fitting.Settings:
        check_choice(self.warm_start, "warm_start", (True, False))
        tol = check_number(self.tol, "tol", open_below=True)
        start = (self.coef_, self.lam_) if self.warm_start and hasattr(self, "coef_") else None
        return fitting.Settings(self.solver, dict(self.solver_options or {}), tol, start)

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        """Certified solutions at these levels, by this estimator's solver."""
        return fitting.solve(problem.at(form), levels, self.settings())

    def fit_design(self, design: Design) -> Self:
        problem, (name, value) = self.problem(design), self._given_level()
        form, levels = self.levels(problem, name, np.array([value]))
        self._store(self.solve(problem, form, levels))
        if self.warm_start and problem.constraints:
            self._reading = problem.constraints.reading
        return self

    @abstractmethod
    def _given_level(self) -> tuple[str, float]:
        """The name and the value of the parameter that sets the level."""

    def _automatic_solvers(self, problem: Problem, points: int) -> list[Solver]:
        """Those that "auto" considers, in its order."""
        return list(fitting.procedure_for(problem).automatic_solvers(problem, points))

    def _at_own_level(self, problem: Problem) -> Problem:
        name, value = self._given_level()
        form, levels = self.levels(problem, name, np.array([value]))
        return problem.at(form, float(levels[0]))

    def _assemble(
        self, design: Design, penalty: Penalty, kind: type[P], implied: Any = None, **fields: Any
    ) -> P:
        """Every estimator's problem is made here, so that none can drop a part of the model."""
        loss, terms, constraints = get_loss(self.loss), {}, None
        if self.terms is not None:
            terms = read_terms(self.terms, design, self.__dataclass_fields__)
        if self.constraints is not None or implied is not None:
            constraints = Constraints(self.constraints, design, implied, self._reading)
        parts = (Term(penalty), *terms.values()), loss, constraints, tuple(terms)
        problem = kind(design, *parts, **fields)
        if isinstance(loss, CustomLoss) and (factor := problem.risk.multiple_of_squared):
            loss = replace(loss, squared=True, multiple=factor)
            return replace(problem, design=design.reweighted(factor), loss=loss)
        return problem

    def _least_multiplier(self, result: fitting.Result, term: str) -> float:
        along = result.problem.at(result.problem.form, result.levels[0]).over(term)
        return float(self.solve(along, "t", np.zeros(1)).assessment.lam[0])

    def __sklearn_tags__(self) -> Tags:
        return with_loss(super().__sklearn_tags__(), self.loss)
