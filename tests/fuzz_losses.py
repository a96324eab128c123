"""The long seeded run for the other named losses: `python tests/fuzz_losses.py [first] [count]`.

Each problem draws a loss, awkward data, an offset, a penalty, terms, constraints, a form and a
solver. Its fit must have the loss that it reports, must be no worse than what Clarabel makes of
its declaration, and must stay as it is when the problem is posed in another way. A report that
there is no optimum must be true, and a fit must not hide that there is none.
"""

import sys
import warnings

import cvxpy as cp
import fuzz
import numpy as np
from outcomes import LOSSES, draw, loss_of
from scipy import sparse
from scipy.optimize import linprog
from sklearn.base import clone

import convexreg as cr
from convexreg.errors import NoOptimumError

# What these small samples may lack.
DEGENERATE = ("one class", "all 0", "no event", "No row", "no row")


def awkward_problem(rng):
    name = rng.choice(list(LOSSES))
    X, _, weights = fuzz.awkward_data(rng)
    if rng.random() < 0.5:  # enough rows for an unpenalized fit to exist
        X, weights = X[rng.integers(0, len(X), 80), :8], None
    eta = (X - X.mean(axis=0)) @ (rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < 0.4))
    y = draw(name, eta / (eta.std() + 1e-6) * rng.choice([0, 1, 1, 3]), rng)
    if name in ("poisson", "gamma", "tweedie", "sqrt", "responses"):
        y = y * rng.choice([1, 1, 1, 1e4, 1e-3])
    shape = {"responses": y.shape, "multinomial": (len(y), len(np.unique(y)))}.get(name, len(y))
    offset = rng.normal(size=shape) if rng.random() < 0.25 else None
    return name, X, y, weights, offset


def awkward_model(rng, name, p):
    model = cr.Dantzig()
    several = name in ("multinomial", "responses")
    while isinstance(model, cr.Dantzig) or (several and isinstance(model, cr.BestSubset)):
        model = (fuzz.awkward_slope if rng.random() < 0.05 else fuzz.awkward_model)(rng, p)
    model.set_params(loss=LOSSES[name])
    if isinstance(model, cr.BestSubset):
        return model.set_params(k=min(model.k, 2))
    if rng.random() < 0.2:
        terms = [cr.Term(lambda b: cp.norm1(flat(b)), lam=0.3), cr.Term(cp.sum_squares, t=0.5)]
        model.set_params(terms={"more": terms[rng.integers(2)]})
    if rng.random() < 0.2 and model.constraints is None:
        rules = [lambda b: [cp.abs(b) <= 0.5], lambda b: [cp.norm(flat(b)) <= 1]]
        model.set_params(constraints=rules[rng.integers(2)])
    return model.set_params(solver=rng.choice(["auto", "auto", "auto", "clarabel"]))


def flat(b):
    return cp.vec(b, order="C")


def with_level(rng, model, data):
    """A budget is one that a price spends, since t₀ need not exist."""
    if not isinstance(model, cr.Shrinkage):
        return model
    grid = model.grid(model.problem(model.prepare(*data)))
    model.set_params(lam=rng.choice([*grid[::9], 0]))
    if model.penalized_only or rng.random() < 0.5:
        return model
    return model.set_params(t=model.fit(*data).t_ * rng.choice([0, 0.5, 1, 2]), lam=None)


def is_separated(name, X, y, weights, fit_intercept):
    """For an unpenalized logistic, Poisson or Tweedie fit."""
    rows = np.column_stack([X - X[0] * fit_intercept, np.full(len(y), fit_intercept)])[weights > 0]
    y = y[weights > 0]
    falling = rows * (2 * y - 1)[:, None] if name == "logistic" else -rows[y == 0]
    still = rows[(y > 0) & (name != "logistic")]
    limits = -falling, np.zeros(len(falling)), still, np.zeros(len(still))
    return linprog(-falling.sum(axis=0), *limits, bounds=(-1, 1)).fun < -1e-7


def posed_otherwise(rng, name, fit, X, y, weights, offset):
    """The optimum of the same problem, reached in another way."""
    model, kind = clone(fit), rng.integers(5)
    if kind == 0 and name != "efron":  # Efron's ties count rows
        rows = np.arange(len(y)).repeat(weights.astype(int))
        if name != "multinomial" or len(np.unique(y[rows])) == len(np.unique(y)):
            model.fit(X[rows], y[rows], None, None if offset is None else offset[rows])
            return model.certificate_.primal
    if kind == 1 and getattr(fit, "lam", None):
        back = model.set_params(lam=None, t=fit.t_).fit(X, y, weights, offset)
        return back.certificate_.primal + fit.lam * fit.t_
    if kind == 2 and getattr(fit, "lam", None) and not fit.terms:
        path = model.path(X, y, weights, offset, lams=fit.lam * np.array([10, 1.5, 1, 0.9]))
        return path.losses[2] + fit.lam * path.ts[2]
    if kind == 3 and not isinstance(fit, cr.BestSubset):
        model.set_params(solver="clarabel" if fit.solver == "auto" else "auto")
    return model.fit(sparse.csr_array(X), y, weights, offset).certificate_.primal


def check(seed):
    rng = np.random.default_rng([seed, 2])
    name, X, y, weights, offset = awkward_problem(rng)
    model, data = awkward_model(rng, name, X.shape[1]), (X, y, weights, offset)
    weights = np.ones(len(y)) if weights is None else weights.astype(float)
    try:
        fit = with_level(rng, model, data).fit(*data)
    except ValueError as error:
        if any(reason in str(error) for reason in DEGENERATE):
            return "degenerate"
        if not isinstance(error, NoOptimumError):
            raise
        assert name not in ("gamma", "sqrt", "responses"), (name, model)
        assert not (type(model) is cr.ElasticNet and model.lam), (name, model)
        if name in ("logistic", "poisson", "tweedie"):
            assert is_separated(name, X, y, weights, model.fit_intercept), (name, model)
        return "no optimum"
    proof = fit.certificate_
    assert max(proof.gap, proof.kkt, proof.violation) <= 1e-6, proof
    if type(fit) is cr.OLS and not (fit.terms or fit.constraints):
        assert name not in ("logistic", "poisson", "tweedie") or not is_separated(
            name, X, y, weights, fit.fit_intercept
        ), (name, fit)

    eta = fit.linear_predictor(X, offset)
    with np.errstate(over="ignore"):  # where the weight is 0
        used = np.where((weights > 0).reshape(-1, *[1] * (eta.ndim - 1)), eta, 0.0)
    loss = loss_of(name, y, used, weights)
    scale = abs(proof.primal) + min(1.0, np.abs(y).max()) ** (1 + (name == "responses"))
    scale += np.abs(y).sum() * (name in ("poisson", "sqrt")) + np.sum(y**2) * (name == "responses")
    if proof.status != "optimal" or isinstance(fit, cr.RelaxedLasso):
        return proof.status
    priced = (getattr(fit, "lam", None) or 0.0) * fit.t_
    priced += sum((term.lam or 0.0) * fit.terms_.t[key] for key, term in (fit.terms or {}).items())
    assert abs(loss + priced - proof.primal) <= 1e-7 * scale, (name, fit, loss + priced, proof)
    if not isinstance(fit, cr.BestSubset) and not is_tiny(getattr(fit, "t", None)):
        require_unbeaten(fit.declare(*data).problem, proof.primal - 1e-5 * scale, (name, fit))
    if not fit.two_stage:  # a pilot that is not unique may fall either way
        again = posed_otherwise(rng, name, fit, X, y, weights, offset)
        assert abs(again - proof.primal) <= 1e-5 * scale, (name, fit, again, proof)
    return proof.status


def is_tiny(budget):
    """Clarabel's tolerance is then a large share of it."""
    return budget is not None and budget < 1e-4


def require_unbeaten(problem, floor, what):
    with warnings.catch_warnings(action="ignore"):
        try:
            value = problem.solve("CLARABEL")
        except cp.SolverError:
            return
        if problem.status == "optimal" and all(
            np.max(c.violation()) < 1e-9 for c in problem.constraints
        ):
            assert value >= floor, (*what, value, floor)


if __name__ == "__main__":
    first, count = (int(argument) for argument in [*sys.argv[1:], 0, 5_000][:2])
    outcomes = fuzz.run(fuzz.watched(range(first, first + count)), check)
    print(dict(outcomes))
    sys.exit(not fuzz.passes(outcomes))
