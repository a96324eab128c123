"""Summaries and figures show what a reader needs, and hide nothing."""

import pickle
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import make_data
from matplotlib import pyplot
from matplotlib.text import Text
from sklearn.model_selection import KFold

import convexreg as cr

X, y = make_data(60, 14)


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_summary_hides_no_slope_and_no_binding_multiplier():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 276))).add_prefix("a rather long name " * 3)
    target = frame @ rng.normal(size=276)
    model = cr.Lasso(lam=20.0, constraints=lambda b: {"floor": b >= 0})
    fit = model.fit(frame, target)
    slopes, limits = frame.columns[fit.coef_ != 0], fit.sensitivity().query("binding").index
    assert min(len(slopes), len(limits)) > 60
    for summary in (fit.summary(), cr.Duality(model, frame, target).summary()):
        lines, html = str(summary).splitlines(), summary._repr_html_()
        for name in (*slopes, *limits):
            assert any(line.startswith(f"{name} ") for line in lines)
            assert f">{name}<" in html
        assert f"{276 - len(slopes)} slopes of 0" in html


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_the_tuning_plot_marks_both_rules_and_the_size(rule):
    folds = KFold(3)
    least, simple = (cr.Tuned(cr.Lasso(), cv=folds, rule=r).fit(X, y) for r in ("min", "1se"))
    (ax,) = (least if rule == "min" else simple).plot().axes
    marks = [line.get_xydata()[0].tolist() for line in ax.lines if line.get_marker() in ("o", "s")]
    assert marks == [[fit.lam_, fit.best_score_] for fit in (least, simple)]
    assert ["chosen" in label for label in labels(ax)] == [rule == "min", rule == "1se"]
    assert ax.get_title() == "Tuned Lasso"
    (top,) = ax.child_axes
    lams = top.get_xticks()
    paths = [cr.Lasso().path(X[rows], y[rows], lams=lams * 2 / 3) for rows, _ in folds.split(X)]
    sizes = np.median([np.count_nonzero(path.coefs, axis=1) for path in paths], axis=0)
    assert len(lams) > 5
    assert [int(text.get_text()) for text in top.get_xticklabels()] == sizes.tolist()


def test_the_path_plot_names_the_first_to_enter():
    path = cr.Lasso().knots(X, y)
    entered = np.argsort((path.coefs != 0).argmax(axis=0))
    for against in ("lam", "t"):
        assert labels(path.plot(against).axes[0]) == [*(f"x{j}" for j in entered[:10]), "4 more"]


def test_the_path_plot_colours_groups_and_marks_a_level():
    model = cr.GroupLasso(groups=["a"] * 6 + ["b"] * 7 + [3])
    tuned = cr.Tuned(model).fit(X, y)
    path = pickle.loads(pickle.dumps(model.path(X, y)))
    (ax,) = path.plot(mark=tuned).axes
    lines = dict(zip(labels(ax), ax.lines[1:], strict=True))
    assert lines.pop(f"tuned λ = {tuned.lam_:.4g}").get_xdata()[0] == tuned.lam_
    drawn = {name: np.isfinite(line.get_ydata()).sum() / len(path) for name, line in lines.items()}
    assert drawn == {"a": 6, "b": 7, "x13": 1}
    assert len({line.get_color() for line in lines.values()}) == 3
    assert "GroupLasso" in ax.get_title()
    assert path.plot("t", mark=tuned).axes[0].lines[-1].get_xdata()[0] == tuned.t_


def on_own_axes():
    return cr.Tuned(cr.Lasso()).fit(X, y).plot(pyplot.subplots()[1])


PENALTIES = [lambda b: cp.norm1(b), lambda b: cp.norm2(b), partial(cp.norm, p=1)]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: (
            cr.Tuned(cr.Regression(), grid={"penalty": PENALTIES, "lam": [1, 9]}).fit(X, y).plot()
        ),
        lambda: cr.plot_thresholding(cr.Regression(penalty=PENALTIES[0], lam=1)),
        lambda: cr.Lasso(loss=partial(lambda y, f, k: k * (y - f) ** 2, k=2)).path(X, y).plot(),
        lambda: cr.Duality(cr.Lasso(s=0.5), X, y).plot(),
        lambda: cr.compare_forms(cr.Lasso(), X, y, n_points=4).plot(),
        lambda: cr.compare_forms(cr.BestSubset(ridge=1), X[:, :5], y).plot(),
        lambda: cr.plot_geometry(cr.Lasso(s=0.5), X[:, :2], y),
        on_own_axes,
    ],
)
def test_legends_are_readable_and_cover_no_data(draw):
    figure = draw()
    figure.canvas.draw()
    assert not any(" at 0x" in text.get_text() for text in figure.findobj(Text))
    with_legends = [ax for ax in figure.axes if ax.get_legend()]
    assert with_legends
    for ax in with_legends:
        box = ax.get_legend().get_window_extent()
        assert not box.count_overlaps([each.bbox for each in figure.axes])
        assert all(figure.bbox.contains(*corner) for corner in box.corners())
        assert len(set(labels(ax))) == len(labels(ax))


def test_a_summary_has_no_columns_for_errors_that_do_not_hold():
    table = cr.OLS(constraints=lambda b: [b >= 0]).fit(X, y).summary().tables["Coefficients"]
    assert table.columns.tolist() == ["coef", "standardized_coef", "vif"]
    assert "std_error" in cr.OLS().fit(X, y).summary().tables["Coefficients"]
