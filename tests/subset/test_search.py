"""The array-level search against brute force, and how it stops."""

import _thread
import threading

import numpy as np
import pytest
from helpers import make_data, standardized
from subset_oracle import awkward_problem, brute_force, columns_of, least_rss

from convexreg.subset.search import SubsetQR, arrange, driver, search, subtrees


def data_of(X, y, groups=None, ridge=0.0):
    groups = np.arange(X.shape[1]) if groups is None else groups
    return arrange(lambda columns: X[:, columns], y, groups, ridge)


@pytest.fixture(params=["as shipped", "many subtrees", "wide"])
def regime(request, monkeypatch):
    """Send small problems down the routes that large ones take."""
    if request.param != "as shipped":
        monkeypatch.setattr(subtrees, "MIN_COUNT", 0)
        monkeypatch.setattr(subtrees, "MAX_BUDGET", 1)
        monkeypatch.setattr(subtrees, "STACK_BYTES", 1)
        monkeypatch.setattr(driver, "FIRST_POLISH", 0)
        monkeypatch.setattr(driver, "FIRST_BUDGET", 1)
    if request.param == "wide":
        monkeypatch.setattr(driver, "MAX_DENSE", 4)
        monkeypatch.setattr(driver, "MAX_DENSE_RIDGE", 4)
    return request.param


def check_against_brute_force(seed, most=9):
    X, y, groups, ridge, rtol = awkward_problem(seed, most)
    every = brute_force(X, y, groups, ridge, most)
    best = np.minimum.accumulate([values[0] for values in every])
    data, sizes = data_of(X, y, groups, ridge), np.arange(len(best))
    close = {"rtol": rtol, "atol": 1e-13 * (y @ y), "err_msg": f"seed {seed}"}
    if seed % 2:
        goals = [(sizes, 0.0 * sizes), ([seed // 2 % len(best)], [0.0])]
    else:
        goals = [([most], [0.01 * (y @ y)]), ([most] * 3, (y @ y) * np.array([1e-5, 0.1, 2]))]
    for caps, prices in goals:
        found = search(data, np.array(caps), np.array(prices))
        expected = [
            np.min((best + price * sizes)[: cap + 1])
            for cap, price in zip(caps, prices, strict=True)
        ]
        reached = [
            least_rss(X, y, columns_of(groups, subset), ridge) + price * len(subset)
            for subset, price in zip(found.subsets, prices, strict=True)
        ]
        assert found.finished
        for values in (reached, found.objectives, found.bounds):
            np.testing.assert_allclose(values, expected, **close)
    if seed % 3 == 0:
        ranking = search(data, sizes[-1:], np.zeros(1), n_best=3).ranking
        assert len({tuple(subset) for subset, _ in ranking}) == len(ranking)
        expected = [value for values in every for value in values[:3]]
        np.testing.assert_allclose([rss for _, rss in ranking], expected, **close)


def test_equals_brute_force(regime):
    first = 1000 * len(regime)
    for seed in range(first, first + 100):
        check_against_brute_force(seed)


def test_dominant_columns_blunt_no_bound(regime):
    """The accuracy asked for is relative to each optimum, and not to y."""
    sizes = np.arange(9)
    for seed in range(20):
        X, y = standardized(*make_data(30, 8, seed, rho=0.3 * (seed % 3)))
        y += 10.0 ** (5 + seed % 4) * X[:, 6] + 1e4 * (seed % 2) * X[:, 7]
        ridge = [0, 0, 0, 1e-12, 1e-3][seed % 5]
        best = np.array([values[0] for values in brute_force(X, y, np.arange(8), ridge)])
        data = data_of(X, y, ridge=ridge)
        found = search(data, sizes, 0.0 * sizes).objectives
        np.testing.assert_allclose(found, best, rtol=1e-6)
        for price in (0.3, 10.0):
            subset = search(data, sizes[-1:], np.array([price])).subsets[0]
            reached = least_rss(X, y, subset, ridge) + price * len(subset)
            assert reached - np.min(best + price * sizes) <= 1e-4 + 1e-12 * reached


@pytest.mark.parametrize("ridge", [0, 20])
def test_the_relaxation_prunes_no_optimum(ridge, monkeypatch):
    """Too large for brute force, so the reference is the search without the relaxation."""
    X, y = standardized(*make_data(80, 36, rho=0.3))
    groups = np.maximum(np.arange(36) - 3, 0)
    goal = data_of(X, y, groups, ridge), np.arange(11), np.zeros(11)
    found = search(*goal)
    monkeypatch.setattr(subtrees, "MIN_SPARE", np.inf)
    plain = search(*goal)
    assert found.nodes < plain.nodes
    np.testing.assert_array_equal(found.objectives, plain.objectives)


@pytest.mark.parametrize("ridge", [0, 10])
def test_wide_data_is_exact_for_small_sizes(ridge, monkeypatch):
    monkeypatch.setattr(driver, "MAX_DENSE", 16)
    monkeypatch.setattr(driver, "MAX_DENSE_RIDGE", 16)
    X, y = standardized(*make_data(12, 60))
    expected = [values[0] for values in brute_force(X, y, np.arange(60), ridge, 2)]
    found = search(data_of(X, y, ridge=ridge), np.arange(3), np.zeros(3))
    np.testing.assert_allclose(found.objectives, expected, rtol=1e-10)


def test_every_run_takes_the_same_steps_despite_ties(rng):
    half = (rng.random((30, 36)) < 0.5).astype(float)
    X = np.vstack([half, half[:, ::-1]])  # every subset ties with its mirror image
    data = data_of(X, np.tile(rng.normal(size=30), 2))
    runs = [search(data, np.array([9]), np.zeros(1)) for _ in range(4)]
    assert runs[0].nodes > 5000  # enough to be shared among the threads
    assert len({(run.nodes, tuple(run.subsets[0])) for run in runs}) == 1


@pytest.mark.parametrize("stop", [{"time_limit": 0}, {"slack": 10.0}])
def test_a_search_cut_short_keeps_a_true_bound(stop, rng):
    goal = data_of(rng.normal(size=(70, 50)), rng.normal(size=70)), np.array([8]), np.zeros(1)
    exact, early = search(*goal), search(*goal, **stop)
    assert early.nodes < exact.nodes
    assert 0 < early.bounds[0] < exact.objectives[0] <= early.objectives[0]


def test_ctrl_c_stops_an_endless_search_and_its_threads(rng):
    threads = threading.active_count()
    data = data_of(rng.normal(size=(100, 300)), rng.normal(size=100))
    with pytest.raises(KeyboardInterrupt):
        search(data, np.array([20]), np.zeros(1), report=lambda state: _thread.interrupt_main())
    assert threading.active_count() == threads


def test_a_crowded_pool_stops_growing(rng, monkeypatch):
    monkeypatch.setattr(driver, "MAX_BUDGET", 1)
    data, take = data_of(rng.normal(size=(30, 40)), rng.normal(size=30)), driver._Search._take

    def largest_pool():
        sizes = []
        spy = lambda self, *done: (take(self, *done), sizes.append(len(self.pool)))  # noqa: E731
        monkeypatch.setattr(driver._Search, "_take", spy)
        assert search(data, np.array([7]), np.zeros(1)).finished
        return max(sizes)

    unlimited = largest_pool()
    monkeypatch.setattr(driver, "POOL_BYTES", 0)
    assert largest_pool() < unlimited / 2


@pytest.mark.parametrize("seed", range(40))
def test_factor_updates_equal_fresh_fits(seed):
    X, y, groups, _, rtol = awkward_problem(seed)
    model, count = SubsetQR.start(data_of(X, y, groups)), groups.max() + 1

    def check(values, subsets):
        expected = [least_rss(X, y, columns_of(groups, subset)) for subset in subsets]
        np.testing.assert_allclose(values, expected, rtol=100 * rtol, atol=1e-12 * (y @ y))

    for group in np.random.default_rng(seed).integers(count, size=10) if count else ():
        model = model.remove(group) if group in model.groups else model.add(group)
        inside, outside = set(model.groups), sorted(set(range(count)) - set(model.groups))
        check([model.rss], [inside])
        check(model.removals()[0], [inside - {g} for g in model.groups])
        check(model.additions()[0][outside], [inside | {g} for g in outside])
