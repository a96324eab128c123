"""A long seeded run over awkward random problems: `python tests/fuzz.py [first] [count]`.

Each problem draws a loss, a penalty, terms, constraints, a form and a solver. It is then changed
in a way that must leave its fit alone, and solved again. Both answers are judged in the first
problem's declaration, which CVXPY evaluates. The run fails on any wrong answer, and if more than
0.5% of the problems are refused.
"""

import faulthandler
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from sklearn.base import clone

import convexreg as cr
from convexreg.errors import InfeasibleError
from convexreg.solvers import get_solver

MAX_REFUSED = 0.005


def awkward_data(rng):
    n, p = rng.integers(2, 30), rng.integers(1, 25)
    kind = rng.integers(5)
    if kind == 0:
        X = rng.integers(0, 2, (n, p)).astype(float)
    elif kind == 1:
        X = np.eye(p)[rng.integers(0, p, n)]
    elif kind == 2:
        X = rng.integers(-2, 3, (n, 3)) @ rng.integers(-1, 2, (3, p)).astype(float)
    elif kind == 3:
        X = rng.normal(size=(n, 1)) + 10.0 ** -rng.integers(1, 4) * rng.normal(size=(n, p))
    else:
        X = rng.normal(size=(n, p))
    if rng.random() < 0.4:
        X = X[:, rng.integers(0, p, p)] * rng.choice([-1, 1], p)
    exact = X @ (rng.integers(-1, 2, p) * (rng.random(p) < 0.4))
    y = [exact, exact + rng.normal(size=n), rng.integers(0, 3, n)][rng.integers(3)]
    weights = np.r_[1, rng.integers(0, 4, n - 1)] if rng.random() < 0.25 else None
    return X, y * 10.0 ** rng.choice([0, 0, 0, -6, 6]), weights


def awkward_model(rng, p):
    models = [
        cr.Lasso(),
        cr.Lasso(),
        cr.Lasso(penalty_weights=rng.choice([0, 1, 1, 3, np.inf], p)),
        cr.Lasso(constraints=lambda b: [b >= 0]),
        cr.Lasso(constraints=lambda b: [cp.sum(b) == 0]),
        cr.Ridge(penalty_weights=rng.choice([0, 1, 1, 3], p)),
        cr.Ridge(),
        cr.ElasticNet(l1_ratio=rng.choice([0.1, 0.5, 0.99])),
        cr.AdaptiveLasso(),
        cr.Garrote(),
        cr.RelaxedLasso(phi=rng.choice([0, 0.5])),
        cr.GroupLasso(groups=rng.integers(0, 5, p), l1_ratio=rng.choice([0, 0.5])),
        cr.FusedLasso(l1_ratio=rng.choice([0, 0.5])),
        cr.GeneralizedLasso(D=rng.integers(-1, 2, (rng.integers(1, 2 * p + 1), p))),
        cr.Bridge(gamma=rng.choice([0.5, 1.5, 3])),
        cr.SmoothLasso(kind=rng.choice(["sqrt", "huber"])),
        cr.SCAD(),
        cr.MCP(),
        cr.Dantzig(),
        cr.Regression(penalty=cp.norm_inf),
        cr.OLS(),
        cr.BestSubset(k=int(rng.integers(0, min(p, 4) + 1))),
    ]
    model = models[rng.integers(len(models))]
    model.set_params(fit_intercept=rng.random() < 0.8, standardize=rng.random() < 0.7)
    return model


def awkward_slope(rng, p):
    sequences = [
        None,
        None,
        lambda m: np.ceil(np.linspace(2, -0.5, m)).clip(0),
        lambda m: np.geomspace(1, 1e-3, m),
    ]
    return cr.SLOPE(
        sequence=sequences[rng.integers(4)],
        penalty_weights=rng.choice([0, 0.01, 1, 1, 3, np.inf], p) if rng.random() < 0.4 else None,
        fit_intercept=rng.random() < 0.8,
        standardize=rng.random() < 0.7,
    )


class Opaque(cr.Penalty):
    """The same function, but out of reach of recognition."""

    unrecognized = "it is hidden"

    def __init__(self, function):
        self.function = function

    def expression(self, beta):
        return self.function(beta)

    def value(self, betas):
        return np.array([self.function(cp.Constant(beta)).value for beta in betas], dtype=float)


def with_more_parts(rng, model, X, y):
    """Half of the models get some of: another penalty, a loss, terms, constraints, a solver."""
    if rng.random() < 0.5 or isinstance(model, cr.BestSubset):
        return model
    size = np.abs(y).max() or 1.0
    if type(model) is cr.Regression or (type(model) is cr.Ridge and rng.random() < 0.5):
        penalties = [
            lambda b: cp.pnorm(b, 3),
            lambda b: cp.sum_largest(cp.hstack([b, -b]), 1),
            lambda b: cp.norm2(b) + cp.norm1(b) / 2,
            lambda b: cp.sum(cp.pos(b) + 3 * cp.neg(b)),
            lambda b: cp.sum(cp.huber(b, size / 10)) / size,
        ]
        settings = {"fit_intercept": model.fit_intercept, "standardize": model.standardize}
        model = cr.Regression(penalty=penalties[rng.integers(5)], **settings)
    if rng.random() < 0.6 and not isinstance(model, cr.Dantzig):
        losses = [
            "absolute",
            cr.losses.Quantile(0.8),
            cr.losses.Huber(size / 5),
            lambda y, fit: cp.huber(y - fit, size / 10),
            lambda y, fit: cp.pos(y - fit) + 2 * cp.neg(y - fit),
            lambda y, fit: cp.norm(cp.vstack([y - fit, np.full(len(y), size / 5)]), axis=0),
        ]
        model.set_params(loss=losses[rng.integers(6)])
    if rng.random() < 0.25:
        unit = size if model.loss == "squared" else 1.0
        terms = [
            cr.Term(cp.norm2, lam=0.3 * unit),
            cr.Term(lambda b: cp.norm_inf(b[::2]), t=size / 10),
            cr.Term(lambda b: cp.sum_squares(b[-2:]), t=size**2 / 50),
        ]
        model.set_params(terms={"more": terms[rng.integers(3)]})
    if rng.random() < 0.25 and model.constraints is None and not isinstance(model, cr.Dantzig):
        rules = [
            lambda b: [cp.abs(b) <= size / 4],
            lambda b: [cp.norm(b[:3]) <= size / 3],
            lambda b: [cp.sum(b[:2]) >= -size / 10, b <= size / 2],
        ]
        model.set_params(constraints=rules[rng.integers(3)])
    solvers = ["auto", "auto", "clarabel", "ecos" if "ecos" in cr.available_solvers() else "auto"]
    return model.set_params(solver=solvers[rng.integers(4)])


def with_level(rng, model, X, y, weights):
    if not isinstance(model, cr.Shrinkage):
        return model
    if model.penalized_only or rng.random() < 0.5:
        grid = model.grid(model.problem(model.prepare(X, y, weights)))
        return model.set_params(lam=rng.choice([*grid[::9], 0]))
    return model.set_params(s=rng.choice([0, 0.01, 0.25, 0.5, 0.9, 1, 1.5]))


@dataclass
class Variant:
    """Another problem with the same optimum, once `shift` and `level` are taken off its fit."""

    model: object
    y: np.ndarray
    shift: object = 0.0
    level: float = 0.0
    #: Whether other optima of it need not shift back to optima, so that it must be the judge.
    judges: bool = False
    #: The levels of a path, whose middle point is the fit.
    path: dict | None = None

    def fit(self, X, weights):
        if self.path is None:
            return clone(self.model).fit(X, self.y, weights)
        path = self.model.path(X, self.y, weights, **self.path)
        return SimpleNamespace(coef_=path.coefs[2], intercept_=path.intercepts[2])


def further_outlier(rng, fit, X, y, weights):
    """Any row on a straight stretch of the loss may move further along it."""
    size = np.abs(y).max() or 1.0
    residuals = y - fit.predict(X)
    row, curved = np.argmax(np.abs(residuals)), fit.loss == "squared" or is_rounded(fit)
    if curved or fit.two_stage or abs(residuals[row]) < 0.21 * size:
        return None
    moved = y.astype(float)
    moved[row] += np.sign(residuals[row]) * size * 10.0 ** rng.integers(5, 12)
    return Variant(fit, moved, judges=True)


def is_rounded(fit):
    return callable(fit.loss) and "norm" in str(fit.loss(np.zeros(2), cp.Variable(2))).lower()


def dominant_column(rng, fit, X, y, weights):
    """A lasso's slope at a price only shifts when y gains more of its column."""
    plain = type(fit) is cr.Lasso and not (fit.constraints or fit.terms) and fit.lam
    if not plain or not fit.coef_.any():
        return None
    shift = np.zeros(X.shape[1])
    column = rng.choice(np.flatnonzero(fit.coef_))
    shift[column] = np.sign(fit.coef_[column]) * np.abs(y).max() * 10.0 ** rng.integers(4, 9)
    return Variant(fit, y + X @ shift, shift, judges=True)


def unpenalized_direction(rng, fit, X, y, weights):
    huge, shift = (np.abs(y).max() or 1.0) * 10.0 ** rng.integers(4, 9), np.zeros(X.shape[1])
    alone = not (fit.constraints or fit.terms or isinstance(fit, cr.BestSubset))
    if alone and getattr(fit, "penalty_weights", None) is not None:
        shift[fit.penalty_weights == 0] = huge
    elif alone and isinstance(fit, cr.FusedLasso) and not (fit.l1_ratio or fit.standardize):
        shift[:] = huge
    # A two-stage fit would also see the rounding of y, where its pilot is 0.
    level = huge * (fit.fit_intercept and not fit.two_stage)
    return Variant(fit, y + X @ shift + level, shift, level) if level or shift.any() else None


def slack_constraint(rng, fit, X, y, weights):
    far = (np.abs(fit.coef_).sum() + np.abs(y).max() + 1e-9) * 10.0 ** rng.integers(1, 10)
    if isinstance(fit, cr.BestSubset) or fit.two_stage:
        return None
    given, kind = fit.constraints or (lambda b: []), rng.integers(4)

    def rules(b):
        own = cp.Variable(b.size)
        slack = [
            [b <= far, b >= -far],
            [cp.norm(b) <= far],
            [b <= np.where(np.arange(b.size) % 2, far, np.inf)],
            [b <= own, -b <= own, cp.sum(own) <= far],
        ]
        return [*given(b), *slack[kind]]

    return Variant(clone(fit).set_params(constraints=rules), y)


def another_way(rng, fit, X, y, weights):
    """The same penalty by hand, whether recognized or not; or the same model by another solver."""
    written = {
        cr.Lasso: cp.norm1,
        cr.Ridge: cp.sum_squares,
        cr.FusedLasso: lambda b: fit.l1_ratio * cp.norm1(b) + (1 - fit.l1_ratio) * cp.tv(b),
        cr.GeneralizedLasso: lambda b: cp.sum(cp.abs(fit.D @ b)),
        cr.Regression: getattr(fit, "penalty", None),
    }.get(type(fit))
    if written is None or fit.penalty_weights is not None or X.shape[1] == 1:
        other = "auto" if fit.solver != "auto" else "scip" if hasattr(fit, "k") else "clarabel"
        return None if other == "scip" else Variant(clone(fit).set_params(solver=other), y)
    shared = {
        name: getattr(fit, name) for name in cr.Regression().get_params() if name != "penalty"
    }
    penalty = Opaque(written) if rng.random() < 0.5 else written
    return Variant(cr.Regression(penalty=penalty, **shared), y)


def another_solver(rng, fit, X, y, weights):
    """Any that can do the problem. The first-order ones are left out of linear programmes."""
    if isinstance(fit, cr.BestSubset):
        return None
    problem = fit.posed(fit.prepare(X, y, weights))
    names = ["factorization", "homotopy", "descent", "pivoting", "interior", "newton"]
    names = [name for name in names if not get_solver(name).unsuited(problem)]
    if problem.closed_form:
        names += ["scs", "osqp"] if isinstance(fit, cr.Lasso | cr.FusedLasso) else ["scs"]
    return Variant(clone(fit).set_params(solver=rng.choice(names)), y) if names else None


def along_a_path(rng, fit, X, y, weights):
    if not isinstance(fit, cr.Shrinkage) or (isinstance(fit, cr.Dantzig) and fit.terms):
        return None  # a smaller bound of Dantzig's may clash with a budget
    name, level = ("ts", fit.t) if fit.lam is None else ("lams", fit.lam)
    factors = [1.1, 3, 1, 1.5, 10] if fit.lam is None else [10, 1.5, 1, 0.9, 0.3]
    return Variant(fit, y, path={name: level * np.array(factors)})


RELATIONS = [further_outlier, dominant_column, unpenalized_direction, slack_constraint]
RELATIONS += [another_way, another_solver, along_a_path]


def judged(declared, coef, intercept):
    """The declared objective at these coefficients, and its worst violation."""
    declared.beta.value = np.ones(declared.beta.size)
    units = declared.coef.value
    declared.beta.value = np.divide(coef, units, out=np.zeros(len(coef)), where=units != 0)
    for variable in declared.problem.variables():
        if variable.name() == "intercept":
            variable.value = 0.0
            variable.value = intercept - declared.intercept.value
    excess = [np.max(each.violation()) for each in declared.problem.constraints]
    return declared.problem.objective.value, excess


def require_same_optimum(fit, other, variant, X, y, weights):
    declared = fit.declare(X, y, weights)
    if len(declared.problem.variables()) > 1 + (fit.loss != "squared" and fit.fit_intercept):
        return  # it has variables that only a solver can set
    value, excess = judged(declared, fit.coef_, fit.intercept_)
    null, _ = judged(declared, 0 * fit.coef_, np.average(y, weights=weights) * fit.fit_intercept)
    coef, intercept = other.coef_ - variant.shift, other.intercept_ - variant.level
    again, more = judged(declared, coef, intercept)
    expected = value
    if variant.judges:
        theirs = fit.declare(X, variant.y, weights)
        expected, _ = judged(theirs, fit.coef_ + variant.shift, fit.intercept_)
        again, _ = judged(theirs, other.coef_, other.intercept_)
    size = np.abs(y).max() or 1.0
    scale = max(abs(value), abs(null)) + 1e-6 * size ** (2 if fit.loss == "squared" else 1)
    if isinstance(fit, cr.Dantzig):
        scale += 1e-2 * size
    # The huge numbers leave their rounding in the coefficients, and the penalty prices that.
    rounding = (
        1e-14 * (np.abs(variant.shift).max() + variant.level) / size * (scale + len(y) * size)
    )
    rounding += 1e-16 * abs(expected)
    rounding += 1e-14 * np.abs(variant.shift).sum() * (getattr(fit, "lam", None) or 0)
    if not isinstance(fit, cr.OLS) or not fit.terms:
        assert abs(value - fit.certificate_.primal) <= 1e-7 * scale, (fit, value, fit.certificate_)
    assert abs(again - expected) <= 1e-5 * scale + 100 * rounding, (fit, other, value, again, scale)
    limit = 1e-5 * (max(size, size**2) + (fit.t or 0 if hasattr(fit, "t") else 0))
    assert max([*excess, *more], default=0) <= limit, (fit, other, excess, more)


def check(seed, plain=False, related=True):
    """Raises if the problem with this seed is answered wrongly; returns the fit's status."""
    rng, more = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    X, y, weights = awkward_data(rng)
    model = (awkward_slope if seed % 20 == 0 else awkward_model)(rng, X.shape[1])
    model = model if plain else with_more_parts(more, model, X, y)
    try:
        fit = with_level(rng, model, X, y, weights).fit(X, y, weights)
    except InfeasibleError:  # Dantzig's bound can clash with a term's budget
        declared = model.declare(X, y, weights).problem
        declared.solve("CLARABEL")
        assert declared.status.startswith("infeasible"), model
        return "infeasible"
    proof = fit.certificate_
    assert max(proof.gap, proof.kkt, proof.violation) <= 1e-6, proof
    if not related:
        return proof.status
    if getattr(fit, "s", None) is not None:  # a share would follow t₀, which the relations change
        fit.set_params(s=None, t=fit.t_)
    # Which local minimum is found depends on the route, so only a shift must leave it alone.
    # So does the relaxed lasso's support, where its first stage is not unique.
    local = proof.status == "stationary" or isinstance(fit, cr.RelaxedLasso)
    relations = [unpenalized_direction] if local or plain else RELATIONS
    first = relations[:2] if more.random() < 0.7 else []
    for relation in [*first, *more.permutation(relations)]:
        if (variant := relation(more, fit, X, y, weights)) is not None:
            other = variant.fit(X, weights)
            assert variant.path or other.certificate_.status == proof.status
            if proof.status == "optimal" and not isinstance(fit, cr.BestSubset):
                require_same_optimum(fit, other, variant, X, y, weights)
            elif isinstance(fit, cr.BestSubset):
                slack = 1e-5 * np.sum(y**2) + 1e-24 * variant.level**2
                assert abs(other.certificate_.primal - proof.primal) <= slack, (fit, other)
            break
    return proof.status


def run(seeds, check=check):
    """The count of each outcome."""
    outcomes = Counter()
    for seed in seeds:
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                outcomes[check(seed)] += 1
        except cr.SolverError as error:
            outcomes["refused"] += 1
            print(seed, "refused:", str(error)[:300], flush=True)
        except Exception as error:
            outcomes["wrong"] += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:500], flush=True)
    return outcomes


def passes(outcomes):
    return not outcomes["wrong"] and outcomes["refused"] <= MAX_REFUSED * outcomes.total()


def watched(seeds):
    for seed in seeds:
        faulthandler.dump_traceback_later(120, exit=True)  # a hang ends the run, and shows where
        yield seed


if __name__ == "__main__":
    first, count = (int(argument) for argument in [*sys.argv[1:], 0, 10_000][:2])
    outcomes = run(watched(range(first, first + count)))
    print(dict(outcomes))
    sys.exit(not passes(outcomes))
