"""Views of arrays that compiled code can pass around without counting references.

A call between kernels counts a reference to every array in its arguments, atomically. In the tree
search that would take longer than the arithmetic. Whoever borrows must keep the original alive.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from convexreg.jit import njit
from convexreg.subset.search.data import SearchData, kernel
from convexreg.subset.search.incumbents import Incumbents
from convexreg.subset.search.node import Node
from convexreg.subset.search.restrictions import Restrictions


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@kernel
def borrow(array: np.ndarray) -> np.ndarray:
    """A view of a C-contiguous array that owns nothing."""
    pointer: Any = _pointer(array.ctypes.data)  # type: ignore[call-arg]
    return carray(pointer, array.shape, array.dtype)


@njit(inline="always")
def borrow_data(data: SearchData) -> SearchData:
    vectors, lengths, starts, group_of, ridge, exact = data
    return SearchData(
        borrow(vectors), borrow(lengths), borrow(starts), borrow(group_of), ridge, exact
    )


@kernel
def borrow_restrictions(given: Restrictions | None) -> Restrictions | None:
    if given is None:
        return given  # a plain None would make the type optional, and compile each callee twice
    slopes = borrow(given.pointers), borrow(given.indices), borrow(given.entries)
    rules = borrow(given.rules), borrow(given.allowed)
    return Restrictions(*slopes, borrow(given.bounds), *rules, borrow(given.response), given.offset)


@njit(inline="always")
def borrow_incumbents(incumbents: Incumbents) -> Incumbents:
    caps, prices, slack, given, rss, members, limits, winners = incumbents
    rss, members, limits, winners = borrow(rss), borrow(members), borrow(limits), borrow(winners)
    given = borrow_restrictions(given)
    return Incumbents(borrow(caps), borrow(prices), slack, given, rss, members, limits, winners)


@njit(inline="always")
def borrow_stack(stack: Node) -> Node:
    state, gram, inverse, tags, lower_bounds, chosen = stack
    gram, inverse, tags = borrow(gram), borrow(inverse), borrow(tags)
    return Node(borrow(state), gram, inverse, tags, borrow(lower_bounds), borrow(chosen))
