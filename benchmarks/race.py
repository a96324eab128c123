"""Finding the fastest peer that reaches the gap, without waiting for the hopeless ones."""

from dataclasses import dataclass, replace

import numpy as np
import peers

from convexreg.benchmark import Schedule, measure

GAP = 1e-6
#: A peer is stopped once it takes this many times as long as the best so far.
MARGIN = 1.1
LEAST_CAP = 0.05
# What a first run may cost beyond a repeated one, in seconds.
COLD_START = 0.002
# A peer that does not notice its cap is killed this much later.
GRACE = 5.0


@dataclass(frozen=True)
class Time:
    """The best of several runs. With `capped`, only a lower bound; NaN if there is none."""

    name: str
    seconds: float = np.nan
    gap: float = np.nan
    capped: bool = False
    note: str = ""


class Race:
    def __init__(self, worker, options):
        self.worker, self.options = worker, options
        #: Each peer that could not run, with the reason.
        self.skipped = {}
        self._absent, self._known = set(), {}

    def time(self, task, entrant, name="", tolerance=None, limit=60.0, repeats=None):
        """A first run, and then repeats for as long as they are cheap."""
        if repeats is None:
            first = self.time(task, entrant, name, tolerance, limit, repeats=0)
            return self.repeat(first, task, entrant, tolerance, limit)
        schedule = Schedule(repeats, limit, least_seconds=0.1 if repeats else 0.0)
        trial = measure(self.worker, task, entrant, schedule, tolerance)
        if trial.status == "time limit":
            return Time(name, getattr(entrant, "cap", limit), capped=True)
        if trial.status in ("absent", "unsuited", "failed"):
            self.skipped[name] = trial.reason
            self._absent |= {name} if trial.status == "absent" else set()
            return Time(name, note=trial.status)
        # A local solution's gap says nothing of its zeros, so there the KKT residual counts too.
        local = trial.raw_kkt if getattr(entrant, "kind", "") == "mcp" else 0.0
        return Time(name, trial.fastest_seconds, max(trial.raw_gap, trial.raw_violation, local))

    def repeat(self, first, task, entrant, tolerance, limit):
        if first.capped or not first.seconds < 1:
            return first
        repeats = 3 if first.seconds < 0.3 else 1
        again = self.time(task, entrant, first.name, tolerance, limit, repeats)
        return again if again.seconds < first.seconds and not again.capped else first

    def ours(self, task, solver="auto", frame=False):
        found = self.time(task, peers.Ours(solver, frame), f"convexreg, {solver}", repeats=3)
        if found.gap > GAP:
            raise AssertionError(f"convexreg returned a gap of {found.gap:.1e}")
        return found

    def accurate(self, key, task, field):
        """Each peer's time to reach the gap. `key` names the task, so that none is run twice."""
        times = []
        for peer in field:
            best = min((t.seconds for t in times if t.gap <= GAP), default=np.inf)
            hopeless = MARGIN * best + COLD_START
            cap = min(self.options.cap, max(hopeless, LEAST_CAP))
            if (key, peer.name) not in self._known:
                self._known[key, peer.name] = self._tighten(task, replace(peer, cap=cap), hopeless)
            times.append(self._known[key, peer.name])
        return times

    def at_default(self, task, peer):
        """glmnet's and adelie's default tolerances are both 1e-7."""
        if peer.name in self._absent:
            return Time(peer.name, note="absent")
        peer = replace(peer, cap=self.options.cap)
        return self.time(task, peer, peer.name, 1e-7, peer.cap + GRACE)

    def _tighten(self, task, peer, hopeless):
        """At the loosest of its tolerances that reaches the gap."""
        if peer.name in self._absent:
            return Time(peer.name, note="absent")
        limit, untried = peer.cap + GRACE, list(peer.tolerances)

        def at(tolerance):
            return self.time(task, peer, peer.name, tolerance, limit, repeats=0)

        skipped = []
        while not (found := at(tolerance := untried.pop(0))).gap <= GAP:
            if found.capped or found.note:
                return found
            if found.seconds > hopeless:
                return replace(found, capped=True)
            if not untried:
                return Time(peer.name, note=f"gap {found.gap:.0e}")
            # Skip the tolerances at which the gap should still be ten times too large. With a
            # strongly convex penalty, it falls twice as fast.
            order = peer.tolerance_order / (2 if peer.kind == "net" else 1)
            skipped = [t for t in untried[:-1] if t > tolerance * (10 * GAP / found.gap) ** order]
            del untried[: len(skipped)]
        while skipped and (looser := at(skipped[-1])).gap <= GAP:  # the guess went too far
            found, tolerance = looser, skipped.pop()
        if found.seconds > hopeless:
            return found
        return self.repeat(found, task, peer, tolerance, limit)


def fastest(times):
    """The least time, which is a lower bound if that peer was capped."""
    timed = [time for time in times if time.seconds > 0]
    return min(timed, key=lambda time: time.seconds, default=Time("no peer"))
