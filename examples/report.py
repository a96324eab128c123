"""From a raw frame, with categories and a spline, to a table and a figure."""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from sklearn.datasets import load_diabetes

import convexreg as cr

df = load_diabetes(as_frame=True, scaled=False).frame
df = df.rename(columns={"s2": "ldl", "s3": "hdl", "s5": "log_tg", "s6": "glucose"})
df["age"] = pd.cut(df["age"], [0, 39, 59, 99], labels=["under 40", "40 to 59", "60 and over"])

formula = "target ~ bs(bmi, df=4) + age * C(sex) + bp + ldl + hdl + log_tg + glucose"
model = cr.GroupLasso(formula=formula, orthonormalize=True)
tuned = cr.Tuned(model, rule="1se").fit(df)
print(tuned.summary())

inference = cr.infer(tuned, df)
print(inference.summary())
inference.to_frame().to_csv("report.csv", float_format="%.3g")

figure = pyplot.figure(figsize=(12, 7.5), layout="constrained")
(scores, path), (intervals, curve) = (row.subplots(1, 2) for row in figure.subfigures(2))
tuned.plot(scores)
model.path(df).plot(ax=path, mark=tuned)
inference.plot(ax=intervals)
patient = df.iloc[[0] * 50].assign(bmi=np.linspace(18, 42, 50))
curve.plot(patient["bmi"], tuned.predict(patient))
curve.set(title="The first patient, at other bmi", xlabel="bmi", ylabel="predicted target")
figure.savefig("report.png", dpi=80)
