"""Subset selection on plain arrays: the exact search, and stepwise selection."""

from .data import Data, arrange
from .factor import Factor
from .search import Selection, search

__all__ = ["Data", "Factor", "Selection", "arrange", "search"]
