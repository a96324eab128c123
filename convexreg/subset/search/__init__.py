"""Subset selection on plain arrays: the exact search, and stepwise selection."""

from convexreg.subset.search.data import DEPENDENT, SearchData, arrange, without_noise
from convexreg.subset.search.driver import Selection, search
from convexreg.subset.search.factor import SubsetQR

__all__ = ["DEPENDENT", "SearchData", "Selection", "SubsetQR", "arrange", "search", "without_noise"]
