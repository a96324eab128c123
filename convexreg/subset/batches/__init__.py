"""A likelihood or a piecewise loss, fitted on many small subsets at once, with lower bounds."""
