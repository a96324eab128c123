"""Subset selection on plain arrays: the exact search, and stepwise selection."""

from .data import DEPENDENT, Data, arrange
from .factor import Factor
from .search import Selection, search

__all__ = ["DEPENDENT", "Data", "Factor", "Selection", "arrange", "search"]
