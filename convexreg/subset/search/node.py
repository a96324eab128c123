"""A node of the search tree, and the two moves that lead to its children.

A node is a set of chosen groups and a set of free ones; the rest are barred. Its `lower_bounds[s]`
bounds the RSS of its subsets of s groups, inf once they have all been seen. Size s is
*open* while its bound is below the incumbents' limit, so one tree serves every size at once.
"""

from typing import Any, NamedTuple

import numpy as np

from convexreg.subset.search.data import (
    CANCELLED,
    SearchData,
    dot,
    kernel,
    part,
    residual_on,
    uncounted_kernel,
)
from convexreg.subset.search.matrices import eliminate, swap

STATE = np.dtype(
    [
        ("count", np.int64),  # positions in use: the response, then the free columns
        ("taken", np.int64),  # chosen columns
        ("size", np.int64),  # chosen groups
        ("inverted", np.int64),  # whether `inverse` is filled
        ("level", np.float64),  # the relaxation's last level; 0 where it is not used
    ]
)
# What is known of each position: its row of the data, its Gram diagonal when last computed from
# the data, and the relaxation's diagonal and last point.
ROW, REFERENCE, SPARE, POINT = TAGS = range(4)


class Node(NamedTuple):
    """One node. With a leading axis for depth on every part but `chosen`, a stack of them."""

    state: Any  # a STATE record
    gram: np.ndarray
    inverse: np.ndarray
    tags: np.ndarray
    lower_bounds: np.ndarray
    chosen: np.ndarray  # rows of the data; a node's own are the first `taken`


@part
def open_room(lower_bounds: np.ndarray, limits: np.ndarray, size: int, groups: int) -> int:
    """How many of the `groups` free groups the largest open size has room for."""
    room = groups if size + groups < len(lower_bounds) else len(lower_bounds) - 1 - size
    while room > 0 and lower_bounds[size + room] >= limits[size + room]:
        room -= 1
    return room


@part
def find_edges(group_of: np.ndarray, tags: np.ndarray, count: int, edges: np.ndarray) -> int:
    """Count the free groups. The g-th of them has the positions edges[g]:edges[g + 1]."""
    groups, previous = 0, -1
    for j in range(1, count):
        group = group_of[int(tags[ROW, j])]
        edges[groups] = j
        groups += group != previous
        previous = group
    edges[groups] = count
    return groups


@part
def move_last(data: SearchData, node: Node, first: int, stop: int) -> int:
    """Move the group at first:stop to the end, where both moves act. Return its width."""
    width, count, tags = stop - first, node.state.count, node.tags
    last = data.group_of[int(tags[ROW, count - 1])]
    # Groups stay contiguous if it trades places with an equally wide one, or steps past them all.
    step = count - stop if data.starts[last + 1] - data.starts[last] == width else 1
    while stop < count:
        for a in range(stop - 1, stop - width - 1, -1):
            swap(node.gram, count, a, a + step)
            if node.state.inverted:
                swap(node.inverse, count, a, a + step)
            for tag in range(len(tags)):
                tags[tag, a], tags[tag, a + step] = tags[tag, a + step], tags[tag, a]
        stop += step
    return width


@part
def bar(node: Node, width: int) -> None:
    """Bar the last `width` free columns."""
    for _ in range(width):
        node.state.count -= 1
        if node.state.inverted:
            eliminate(node.inverse, node.state.count)


@uncounted_kernel
def choose(data: SearchData, node: Node, width: int, shift: float) -> None:
    """Choose the last `width` free columns, leaving every pivot positive and accurate."""
    state, gram, tags = node.state, node.gram, node.tags
    for step in range(width + 1):
        if step > 0:
            state.count -= 1
            node.chosen[state.taken] = tags[ROW, state.count]
            state.taken += 1
            eliminate(gram, state.count)
        for j in range(state.count):
            if gram[j, j] <= CANCELLED * tags[REFERENCE, j]:
                refresh(data, node, j, shift)


@kernel
def refresh(data: SearchData, node: Node, j: int, shift: float) -> None:
    """Compute position j of `gram` from the data, since cancellation has eaten its digits."""
    gram, tags = node.gram, node.tags
    residual, length = residual_on(data, node.chosen[: node.state.taken], int(tags[ROW, j]))
    for i in range(node.state.count):
        overlap = dot(data.vectors[int(tags[ROW, i])], residual) if length > 0 else 0.0
        gram[i, j] = gram[j, i] = overlap
    if j > 0:
        length += data.ridge
    tags[REFERENCE, j] = length
    # A column in the span of the chosen ones acts as one that is orthogonal to everything.
    gram[j, j] = length * (1 - shift) if length > 0 or j == 0 else 1.0
