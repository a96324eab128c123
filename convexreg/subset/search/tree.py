"""Depth-first branch and bound on the Gram matrix of the free columns.

Each step bounds the deepest node, then chooses its most important group in one child and bars it
in the other. The last two groups of a subset are found by closed-form scans.
"""

from typing import NamedTuple

import numpy as np

from convexreg.subset.search.data import SearchData, inlined, part, uncounted_kernel
from convexreg.subset.search.incumbents import Incumbents, offer
from convexreg.subset.search.matrices import copy_triangle, group_effects, invert, mirror, padded
from convexreg.subset.search.node import (
    POINT,
    ROW,
    Node,
    bar,
    choose,
    find_edges,
    move_last,
    open_room,
)
from convexreg.subset.search.perspective import descend, raise_lower_bounds, score, set_slopes
from convexreg.subset.search.restrictions import propagate

MAX_INVERTED = 2048  # inverting more columns than this would hold up Ctrl-C
NODE_WORK = 2000  # work is counted in matrix entries touched, plus this for each node
SWEEPS = 3  # of the relaxation at each node; children carry on from their parent's point
GAIN_WEIGHT = 0.15  # collinear columns cost little to bar, so their gain counts towards branching


class Scratch(NamedTuple):
    """Vectors that one step fills and the next overwrites."""

    gains: np.ndarray  # by group: the fall in RSS from choosing it
    costs: np.ndarray  # the rise from barring it
    scores: np.ndarray  # in the relaxation
    top: np.ndarray  # the largest scores, descending
    slopes: np.ndarray  # by position
    pivots: np.ndarray
    barred: np.ndarray  # by size: the bounds of the child that bars the branching group


@uncounted_kernel
def explore(
    data: SearchData,
    incumbents: Incumbents,
    stack: Node,
    rows: np.ndarray,
    all_edges: np.ndarray,
    price: float,
    shift: float,
    depth: int,
    budget: int,
) -> tuple[int, int, int]:
    """Go on from the node at `depth`. Return the new depth (−1 when done), nodes seen, and work.

    Past `budget` it stops at the first shallow node, so that few nodes are left over. `price` is
    the cost of a group, if there is just one. `rows` and `all_edges` are working space.
    """
    limits = incumbents.limits
    scratch = Scratch(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6, : len(limits)])
    nodes = work = 0
    while depth >= 0 and 4 * work < budget * (4 + depth):
        node = node_at(stack, depth)
        state, size = node.state, node.state.size
        groups = find_edges(data.group_of, node.tags, state.count, all_edges)
        edges, ungrouped = all_edges[: groups + 1], state.count == groups + 1
        nodes += 1
        work += NODE_WORK + state.count**2

        banned, required = propagate(incumbents.restrictions, node)
        room = open_room(node.lower_bounds, limits, size, groups)
        if room > 0 and banned > 0:
            bar(node, move_group_last(data, node, edges, banned))
            continue
        if room > 0:
            group_effects(node.gram, edges, groups, scratch.gains)
            if node.lower_bounds[size + 1] < limits[size + 1]:
                work += scan_singles(data, incumbents, node, edges, scratch.gains)
        if room == 2 and ungrouped:
            work += scan_pairs(data, incumbents, node, scratch.slopes, scratch.pivots)
        if open_room(node.lower_bounds, limits, size, groups) == 0:
            depth -= 1
            continue

        if required > 0:
            state.size += 1
            choose(data, node, move_group_last(data, node, edges, required), shift)
            continue

        dependent = 0
        if not state.inverted and can_invert(data, state.count + state.taken):
            work += state.count**3 // 2
            dependent = invert(node.gram, node.inverse, state.count, shift)
            state.inverted = dependent == 0
        branch = bound_by_inverse(node, edges, scratch, limits)
        room = open_room(node.lower_bounds, limits, size, groups)
        if state.level > 0 and room > 0 and open_room(scratch.barred, limits, size, groups) > 0:
            work += 2 * SWEEPS * state.count**2
            branch, cutoff = bound_by_relaxation(node, edges, scratch, limits, price)
            room = open_room(node.lower_bounds, limits, size, groups)
            if room > 0 and not state.inverted and screen(data, node, edges, scratch, cutoff):
                continue
        if room == 0:
            depth -= 1
            continue
        if dependent > 0 and state.level == 0:  # no bound until the dependency is broken up
            for g in range(groups):
                branch = g if edges[g] <= dependent else branch

        width = move_last(data, node, edges[branch], edges[branch + 1])
        if open_room(scratch.barred, limits, size, groups - 1) > 0:
            if depth + 1 == len(stack.state):
                break
            depth += 1
            push(stack, depth, scratch.barred, room > 3 or not ungrouped)
            bar(node, width)
            node = node_at(stack, depth)
        node.state.size += 1
        choose(data, node, width, shift)
    return depth, nodes, work


@part
def move_group_last(data: SearchData, node: Node, edges: np.ndarray, first: int) -> int:
    """`move_last` for the group whose first position this is."""
    group = 0
    while edges[group] < first:
        group += 1
    return move_last(data, node, first, edges[group + 1])


@part
def can_invert(data: SearchData, rows: int) -> bool:
    """Whether it is worth trying, with this many chosen and free rows, the response among them."""
    return rows <= data.vectors.shape[1] + 1 and rows <= MAX_INVERTED


@inlined  # Numba cannot return a record inside a tuple
def node_at(stack: Node, depth: int) -> Node:
    return Node(
        stack.state[depth],
        stack.gram[depth],
        stack.inverse[depth],
        stack.tags[depth],
        stack.lower_bounds[depth],
        stack.chosen,
    )


@part
def push(stack: Node, depth: int, barred: np.ndarray, needs_inverse: bool) -> None:
    """Copy the node above `depth` down to it, and give the original the bounds `barred`."""
    stack.state[depth] = stack.state[depth - 1]
    state = stack.state[depth]
    state.inverted = state.inverted and needs_inverse
    copy_triangle(stack.gram[depth - 1], stack.gram[depth], state.count)
    if state.inverted:
        copy_triangle(stack.inverse[depth - 1], stack.inverse[depth], state.count)
    for tag in range(stack.tags.shape[1]):
        for j in range(state.count):
            stack.tags[depth, tag, j] = stack.tags[depth - 1, tag, j]
    for s in range(len(barred)):
        stack.lower_bounds[depth, s] = stack.lower_bounds[depth - 1, s]
        stack.lower_bounds[depth - 1, s] = barred[s]


@part
def largest(values: np.ndarray, count: int, top: np.ndarray, wanted: int) -> None:
    """Put the `wanted` largest of `count` values in `top`, then zeros."""
    for r in range(wanted):
        top[r] = 0.0
    for g in range(count):
        if values[g] > top[wanted - 1]:
            r = wanted - 1
            while r > 0 and top[r - 1] < values[g]:
                top[r] = top[r - 1]
                r -= 1
            top[r] = values[g]


@part
def bound_by_inverse(node: Node, edges: np.ndarray, scratch: Scratch, limits: np.ndarray) -> int:
    """Raise the bounds, pick the group to branch on, and set the bounds for barring it."""
    groups, size = len(edges) - 1, node.state.size
    lower_bounds, costs = node.lower_bounds, scratch.costs
    full = 0.0  # the RSS with every free group, where known
    if node.state.inverted:
        full = -node.inverse[0, 0]
        group_effects(node.inverse, edges, groups, costs)
    branch, strongest = 0, 0.0
    for g in range(groups):
        costs[g] = costs[g] if node.state.inverted and costs[g] < np.inf else 0.0
        strength = costs[g] + GAIN_WEIGHT * scratch.gains[g]
        if strength > strongest:
            branch, strongest = g, strength
    for s in range(len(lower_bounds)):
        lower_bounds[s] = larger(lower_bounds[s], full)
    for room in range(open_room(lower_bounds, limits, size, groups), 0, -1):
        needed = 0  # groups without which the largest open size cannot beat its limit
        for g in range(groups):
            needed += full + costs[g] >= limits[size + room]
        if needed <= room and lower_bounds[size + room] < limits[size + room]:
            break
        lower_bounds[size + room] = larger(lower_bounds[size + room], limits[size + room])
    for s in range(len(lower_bounds)):
        scratch.barred[s] = larger(lower_bounds[s], full + costs[branch])
    return branch


@part
def bound_by_relaxation(
    node: Node, edges: np.ndarray, scratch: Scratch, limits: np.ndarray, price: float
) -> tuple[int, float]:
    """As `bound_by_inverse`, by the perspective relaxation. Also return its cutoff score."""
    state, gram, tags, lower_bounds = node.state, node.gram, node.tags, node.lower_bounds
    groups, size, top, scores = len(edges) - 1, state.size, scratch.top, scratch.scores
    mirror(gram, state.count)
    set_slopes(gram, tags, state.count, scratch.slopes)
    room = open_room(lower_bounds, limits, size, groups)
    for _ in range(SWEEPS):
        level = descend(gram, tags, edges, scratch.slopes, state.level, room)
        state.level = level if price == 0 else state.level
        base = score(tags, edges, scratch.slopes, scores)
        largest(scores, groups, top, room + 1)
        cutoff = raise_lower_bounds(lower_bounds[size:], limits[size:], base, top[:room])
        room = open_room(lower_bounds, limits, size, groups)
        if room == 0:
            return 0, cutoff
    branch, strongest = 0, 0.0
    for g in range(groups):
        strength = 0.0
        for j in range(edges[g], edges[g + 1]):
            strength += tags[POINT, j] * tags[POINT, j] * gram[j, j]
        if strength > strongest:
            branch, strongest = g, strength
    without = scratch.costs[branch] - node.inverse[0, 0] if state.inverted else 0.0
    for s in range(len(lower_bounds)):
        scratch.barred[s] = larger(lower_bounds[s], without)
    for r in range(1, room + 1):
        base -= top[r - 1]
        replaced = base + larger(scores[branch] - top[r], 0.0)
        scratch.barred[size + r] = larger(scratch.barred[size + r], replaced)
    return branch, cutoff


@part
def larger(known: float, other: float) -> float:
    return other if other > known else known


@part
def screen(
    data: SearchData, node: Node, edges: np.ndarray, scratch: Scratch, cutoff: float
) -> bool:
    """Bar the groups that score at most `cutoff`. Return whether there were any."""
    count = node.state.count
    for g in range(len(edges) - 2, -1, -1):
        if scratch.scores[g] <= cutoff:
            bar(node, move_last(data, node, edges[g], edges[g + 1]))
    return node.state.count < count


@inlined
def scan_singles(
    data: SearchData, incumbents: Incumbents, node: Node, edges: np.ndarray, gains: np.ndarray
) -> int:
    """Close the next size: offer each one more group that may beat it. Return the work."""
    size, work = node.state.size + 1, 0
    for g in range(len(edges) - 1):
        if larger(0.0, node.gram[0, 0] - gains[g]) < incumbents.limits[size]:
            end = node.state.taken
            for j in range(edges[g], edges[g + 1]):
                node.chosen[end] = node.tags[ROW, j]
                end += 1
            work += offer(incumbents, data, node.chosen[:end])
    node.lower_bounds[size] = np.inf
    return work


@inlined
def scan_pairs(
    data: SearchData, incumbents: Incumbents, node: Node, slopes: np.ndarray, pivots: np.ndarray
) -> int:
    """Close the size after next: offer each two more columns that may beat it. Return the work."""
    gram, size, taken, work = node.gram, node.state.size + 2, node.state.taken, 0
    for j in range(node.state.count):
        slopes[j], pivots[j] = gram[j, 0], gram[j, j]
    for i in range(2, node.state.count):
        scale = 1 / pivots[i]
        coef = slopes[i] * scale
        after = gram[0, 0] - coef * slopes[i]  # the RSS with column i
        needed = after - incumbents.limits[size]
        hits = 0  # nearly always none, so count them in a loop that vectorizes
        for j in range(padded(i)):
            hits += (j > 0) & (j < i) & beats(slopes[j], pivots[j], gram[i, j], coef, scale, needed)
        for j in range(1, i if hits else 0):
            limit = incumbents.limits[size]
            if limit > 0 and beats(slopes[j], pivots[j], gram[i, j], coef, scale, after - limit):
                node.chosen[taken] = node.tags[ROW, i]
                node.chosen[taken + 1] = node.tags[ROW, j]
                work += offer(incumbents, data, node.chosen[: taken + 2])
    node.lower_bounds[size] = np.inf
    return work


@part
def beats(
    slope: float, pivot: float, overlap: float, coef: float, scale: float, needed: float
) -> bool:
    """Whether a second column may gain more than `needed`, once the first is eliminated."""
    slope -= coef * overlap
    pivot -= overlap * overlap * scale
    return (slope * slope > needed * pivot) | (pivot <= 0)
