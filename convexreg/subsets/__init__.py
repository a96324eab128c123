"""Subset selection on plain arrays: the exact search, and stepwise selection."""

from convexreg.subsets.data import DEPENDENT, Data, arrange
from convexreg.subsets.factor import Factor
from convexreg.subsets.search import Selection, search

__all__ = ["DEPENDENT", "Data", "Factor", "Selection", "arrange", "search"]
