"""Best-subset and stepwise selection, from the search on arrays up to the estimators."""
