"""The data sets that the benchmark runs on, by the names that the command takes."""

import re

import numpy as np
import pandas as pd
from common import SHAPES, make_data
from sklearn.datasets import load_diabetes

# Each public file and its response.
REAL = {
    "prostate_lasso2.csv": "lpsa",
    "diabetes64.csv": "y",
    "eyedata.csv": "y",
    "gasoline.csv": "octane",
    "riboflavin.csv.gz": "y",
}


def fresh_shapes(seed):
    """A small, a tall, a squarish and a wide shape that nothing was tuned to."""
    rng = np.random.default_rng([seed, 1])
    ranges = [((40, 400), (10, 40)), ((3000, 30_000), (50, 250))]
    ranges += [((300, 800), (300, 800)), ((80, 300), (2000, 15_000))]
    return [
        (int(rng.integers(*rows)), int(rng.integers(*columns)), round(rng.uniform(0, 0.9), 2))
        for rows, columns in ranges
    ]


def shapes(names, seed):
    """The rows, columns and correlation of each simulated data set among these."""
    named = {"standard": SHAPES, "fresh": fresh_shapes(seed), "real": []}
    return [s for name in names for s in (named[name] if name in named else [parse_shape(name)])]


def label(shape):
    return "{:,}×{:,}, ρ = {}".format(*shape)


def load(names, seed, folder):
    """Each data set's label, X and y."""
    for shape in shapes(names, seed):
        yield label(shape), *make_data(*shape, seed)
    if "real" in names:
        yield from real_data(folder)


def parse_shape(text):
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:x(0(?:\.\d+)?))?", text)):
        raise ValueError(f"{text!r} is not standard, fresh, real, or a shape such as 500x80x0.5")
    return int(match[1]), int(match[2]), float(match[3] or 0.5)


def missing_files(folder):
    return [file for file in REAL if folder is None or not (folder / file).exists()]


def real_data(folder):
    yield "diabetes, 442×10", *load_diabetes(return_X_y=True, scaled=False)
    for file, response in REAL.items():
        if file in missing_files(folder):
            continue
        table = pd.read_csv(folder / file)
        X, y = table.drop(columns=response).to_numpy(float), table[response].to_numpy(float)
        name = re.split(r"[_.]", file)[0]
        yield f"{name}, {len(X)}×{X.shape[1]:,}", np.ascontiguousarray(X), y


def as_frame(X, y):
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])]), pd.Series(y)
