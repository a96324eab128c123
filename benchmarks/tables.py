"""Markdown tables of times, ratios and targets."""

import numpy as np


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def milliseconds(time):
    if np.isnan(time.seconds):
        return time.note or "not run"
    return "> " * time.capped + figure(1e3 * time.seconds)


def listing(times):
    return "; ".join(f"{time.name} {milliseconds(time)}" for time in times)


def verdict(ratio, target, bound=False):
    """The ratio's cell and the target's. With `bound`, the true ratio is larger."""
    if np.isnan(ratio):
        return "", "not measured"
    outcome = "met" if ratio >= (target or 0) else "undecided" if bound else "**missed**"
    return (
        "> " * bound + f"{figure(ratio)}×",
        "none" if target is None else f"≥ {target:.2g}×: {outcome}",
    )


def at_most(value, limit, unit):
    return f"≤ {limit}{unit}: {'met' if value <= limit else '**missed**'}"


def against(ours, peer, target):
    ratio = np.nan if ours.capped else peer.seconds / ours.seconds
    return verdict(ratio, target, peer.capped)


def mean(label, pairs, target):
    """A line with the geometric mean over pairs of our time and the peer's."""
    ratios = [np.nan if ours.capped else peer.seconds / ours.seconds for ours, peer in pairs]
    bound = any(peer.capped for _, peer in pairs)
    ratio, outcome = verdict(float(np.exp(np.mean(np.log(ratios)))), target, bound)
    print(f"\nGeometric mean, {label}: {ratio} (target {outcome}).", flush=True)
