"""The factors of a formula, such as `age`, `bs(age, df=4)` and `C(site)`, evaluated on rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices
from convexreg.design import columns, tables
from convexreg.design.coding import Coded
from convexreg.errors import warn
from convexreg.storage import Stored

#: On how many rows a factor is evaluated again, to show that it does not depend on the others.
CHECKED_ROWS = 20


class Categories(NamedTuple):
    """What `C(...)` gives. It has the arguments of formulaic's own."""

    data: Any
    contrasts: Any = None
    levels: Any = None


class Variables(Mapping[str, Any]):
    """The columns of a frame, checked as a formula reads them, and a record of which it read."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.read = frame, dict[str, None]()
        self.labels = {str(label): label for label in frame.columns.tolist()}

    def column(self, name: str) -> pd.Series:
        if name not in self.labels:
            raise ValueError(f"X lacks the column {name!r}, which the formula uses.")
        self.read[name] = None
        return tables.as_categories(self.frame[self.labels[name]])

    def __getitem__(self, name: str) -> pd.Series:
        """For arithmetic, in which integers must not overflow, nor NaN compare as False."""
        tables.require_complete(values := self.column(name))
        if values.dtype.kind == "b":
            return values.astype(bool)
        exact = values.dtype.kind not in "iu" or not (values.abs() > 2**53).any()
        numeric = pd.api.types.infer_dtype(values) in tables.NUMERIC_KINDS - {"empty"}
        return values.astype(float) if numeric and exact else values

    def __contains__(self, name: object) -> bool:
        return name in self.labels

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Factor(Stored):
    """An expression, and all that it learned from the training rows, as plain data."""

    expression: str
    #: Whether the expression is the name of a column, and not Python.
    is_column: bool
    #: Of its transforms, such as a spline's knots.
    state: dict[str, Any] = field(default_factory=dict)
    #: Of a category, the baseline first.
    levels: list[Any] | None = None
    #: What sets its columns' names apart: nothing for a single number.
    suffixes: list[str] = field(default_factory=list)
    #: Whether its columns add up to 1, so that one of them may have to go.
    spans_intercept: bool = False
    #: What then replaces a category's dummies, if not all but the first: a row for each level.
    contrasts: pd.DataFrame | None = None
    absent: tuple[str, ...] = ()

    def learn(self, variables: Variables) -> Factor:
        found = self._evaluate(variables, state := dict[str, Any]())
        if isinstance(found, Categories):
            factor = replace(self, state=state, spans_intercept=True)._with_levels(found)
        else:
            facts = getattr(found, "__formulaic_metadata__", None)
            spans, suffixes = bool(facts and facts.spans_intercept), self._numbers(found)[1]
            factor = replace(self, state=state, suffixes=suffixes, spans_intercept=spans)
        factor._require_row_by_row(variables.frame, factor._checked(found))
        return factor

    def values(self, variables: Variables) -> Any:
        """A level's position for each row, or else a row of numbers."""
        found = self._evaluate(variables, state := deepcopy(self.state))
        if state.keys() != self.state.keys():  # it would have learned anew
            raise ValueError(
                f"The formula's {self.expression!r} cannot be repeated on new rows. Give its "
                "columns names that need no backticks, and fit again."
            )
        return self._checked(found)

    def response(self, variables: Variables) -> pd.Series:
        """As part of the left side, where labels stay labels."""
        values, count = self._as_response(variables), _checked_rows(variables.frame)
        if count and not self.is_column:
            again = self._as_response(Variables(variables.frame.iloc[-count:]))
            last = values.iloc[-count:]
            if not (_agree(again, last) if last.dtype.kind == "f" else list(again) == list(last)):
                raise ValueError(
                    f"The response {self.expression!r} would have another scale on other rows. "
                    "Compute it beforehand, as a column."
                )
        return values

    def names(self, reduced: bool) -> list[str]:
        suffixes = self.suffixes[reduced:]
        if reduced and self.contrasts is not None:
            suffixes = [f"[{label}]" for label in self.contrasts.columns]
        return [self.expression + suffix for suffix in suffixes]

    def coded(self, values: Any, reduced: bool) -> Coded:
        if self.levels is None:
            return Coded.numbers(values[:, int(reduced) :])
        if reduced and self.contrasts is not None:
            return Coded.numbers(self.contrasts.to_numpy()[values])
        return Coded.dummies(values, len(self.levels), int(reduced))

    def _as_response(self, variables: Variables) -> pd.Series:
        found = self._evaluate(variables, {})
        values = found.data if isinstance(found, Categories) else found
        if np.shape(values) != (len(variables.frame),):
            raise ValueError(f"The response {self.expression!r} must have one value for each row.")
        return pd.Series(values, variables.frame.index, name=self.expression)

    def _evaluate(self, variables: Variables, state: dict[str, Any]) -> Any:
        found = variables.column(self.expression) if self.is_column else self._run(variables, state)
        if isinstance(getattr(found, "dtype", None), pd.CategoricalDtype):
            return Categories(found)
        facts = getattr(found, "__formulaic_metadata__", None)
        if facts and facts.kind.value == "categorical":
            raise ValueError(f"The formula cannot code {self.expression!r}. Use C(column).")
        return found

    def _run(self, variables: Variables, state: dict[str, Any]) -> Any:
        from formulaic.utils.layered_mapping import LayeredMapping
        from formulaic.utils.stateful_transforms import stateful_eval

        before, variables.read = variables.read, {}
        names = LayeredMapping(variables, {"Q": variables.__getitem__}, _transforms())
        try:
            with np.errstate(all="ignore"):  # NaN is reported with its number of rows
                return stateful_eval(self.expression, names, None, state, None)
        except NameError as error:
            raise ValueError(_unknown_name(error.name)) from None
        except Exception as error:
            read = [variables.column(name) for name in list(variables.read)]
            for check in (tables.require_complete, tables.as_floats):  # the likely causes
                for values in read:
                    check(values)
            raise ValueError(f"The formula's {self.expression!r} failed: {error}") from error
        finally:
            variables.read = before | variables.read

    def _with_levels(self, found: Categories) -> Factor:
        from formulaic.transforms import encode_contrasts
        from formulaic.transforms.contrasts import TreatmentContrasts

        values, contrasts = _labels(found.data, self.expression), found.contrasts
        values = values.astype("category")
        if found.levels is not None:
            values = values.cat.set_categories(list(found.levels))
        present = columns.levels_present(values)
        levels, table = columns.baseline_first(present), None
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        if isinstance(contrasts, TreatmentContrasts):
            base = contrasts.get_drop_field(present.index.tolist(), reduced_rank=False)
            if base not in present.index[present]:
                raise ValueError(f"No row has the reference level {base!r} of {self.expression!r}.")
            levels.insert(0, levels.pop(levels.index(base)))
        elif contrasts is not None:
            levels = present.index.tolist()
            coded = encode_contrasts(pd.Series(levels), contrasts, levels=levels, reduced_rank=True)
            table = pd.DataFrame(np.array(coded, float), columns=list(map(str, coded.columns)))
        absent = tuple(columns.absent_levels(self.expression, present))
        suffixes = [f"[{level}]" for level in levels]
        return replace(self, levels=levels, suffixes=suffixes, contrasts=table, absent=absent)

    def _checked(self, found: Any) -> Floats | Indices:
        values = found.data if isinstance(found, Categories) else found
        if self.levels is not None:
            return columns.level_codes(_labels(values, self.expression), self.levels)
        numbers = self._numbers(values)[0]
        what = f"column {self.expression!r}" if self.is_column else repr(self.expression)
        tables.require_no_bad_rows(np.count_nonzero(~np.isfinite(numbers).all(axis=1)), what)
        return numbers

    def _numbers(self, found: Any) -> tuple[Floats, list[str]]:
        from formulaic.utils.cast import as_columns

        parts = as_columns(found)
        named = (
            {f"[{key}]": parts[key] for key in parts} if isinstance(parts, dict) else {"": parts}
        )
        what, floats = f"Column {self.expression!r}", []
        for values in named.values():
            if np.ndim(values) != 1:
                raise ValueError(f"The formula's {self.expression!r} has no value for each row.")
            values = getattr(values, "__wrapped__", values)
            floats.append(tables.as_floats(pd.Series(values), what))
        return np.column_stack(floats), list(named)

    def _require_row_by_row(self, frame: pd.DataFrame, values: Any) -> None:
        """Something like `x - x.mean()` would silently be another function at `predict`."""
        if self.is_column or not (count := _checked_rows(frame)):
            return
        last = Variables(frame.iloc[-count:])
        if len(values) == len(frame) and _agree(self.values(last), values[-count:]):
            return
        raise ValueError(
            f"The formula's {self.expression!r} depends on the other rows, so it would change on "
            "new data. Use center() or scale(), or compute it beforehand, as a column."
        )


def _checked_rows(frame: pd.DataFrame) -> int:
    return min(len(frame) // 2, CHECKED_ROWS)


def _agree(first: Any, second: Any) -> bool:
    scale = np.abs(np.nan_to_num(second, posinf=0, neginf=0)).max(axis=0)
    return np.allclose(first, second, rtol=0, atol=1e-9 * scale, equal_nan=True)


def _labels(data: Any, name: str) -> pd.Series:
    """Whole numbers are named as integers."""
    values = pd.Series(data, name=name)
    whole = values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() <= 2**53)).all()
    return values.astype(np.int64) if whole else values


def _unknown_name(name: str | None) -> str:
    if name == "offset":
        return "A formula has no offset(). Pass offset= to fit and to predict."
    return (
        f"The formula uses {name!r}, which is not a column of X, np or one of formulaic's "
        "transforms. It cannot see your own variables: compute a column beforehand."
    )


@cache
def _transforms() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS, stateful_transform

    @stateful_transform
    def bs(x: Any, *arguments: Any, _state: dict[str, Any], **options: Any) -> Any:
        """As in R, a new row beyond the knots gets a warning. Every held-out fold may have one."""
        basis = TRANSFORMS["bs"](
            x, *arguments, _state=_state, **{"extrapolation": "extend"} | options
        )
        low, high = _state["lower_bound"], _state["upper_bound"]
        if "extrapolation" not in options and (rows := np.count_nonzero((x < low) | (x > high))):
            warn(
                f"{getattr(x, 'name', None) or 'A variable'} is outside its spline's range, "
                f"{low:g} to {high:g}, in {rows} of the rows, so the end pieces are extended. To "
                "choose, give bs() extrapolation='extend', 'clip' or 'raise'.",
            )
        return basis

    return TRANSFORMS | {"C": Categories, "bs": bs}
