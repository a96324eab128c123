"""The tolerances that decide what is proved, each with its reason."""

from convexreg.arrays import EPSILON

#: What rounding explains in a sum, as a share of its terms.
ROUNDING = 32 * EPSILON
#: A relative gap this small is exact: the figures behind it have no more digits.
EXACT_GAP = 1e-10
#: A KKT residual this small is exact. It is relative to terms as small as λ, so it is the larger.
EXACT_KKT = 1e-7
#: A sum whose terms cancel is judged against this share of them. At the default `tol` that
#: leaves 1e-13 of them, so that a large term cannot hide an error that float64 could resolve.
CANCELLING = 1e-7
#: Two solvers' values of one budget, such as t₀, agree to this share of it.
SAME_BUDGET = 1e-10
#: Stands in for a price of 0 where one is divided by.
TINY = 1e-100
