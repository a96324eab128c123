"""A quadratic plus a penalty on blocks, minimized at one λ after another."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.atoms.profile import Profile, pointer
from convexreg.errors import SolverError
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.descent import kernels
from convexreg.solvers.descent.face import Face, factorize, remove
from convexreg.solvers.descent.gram import Gram, multiply

#: The fitted values' largest change in a sweep, as a share of ‖y‖, that counts as none.
TOLERANCE = 2e-12


class Quadratic:
    """½β'Gβ − xty'β plus the blocks' penalty. Vectors are in the order of the blocks' columns."""

    def __init__(
        self, gram: Gram, xty: Floats, beta: Floats, blocks: Blocks, profile: Profile, y_norm: float
    ) -> None:
        self.blocks, self.profile, self.y_norm = blocks, pointer(profile), y_norm
        size, dense, used = len(beta), len(gram.dense) > 0, np.flatnonzero(beta)
        image = np.empty(size)
        multiply(gram, used, beta[used], image)
        self.state = kernels.start(gram, xty - image, blocks)._replace(beta=beta)
        self.face, self.sweeps = Face.empty(0 if dense else size, dense), 0
        self.longest = gram.diagonal.max() ** 0.5 or 1.0

    def inherit(self, old: Quadratic, places: Indices) -> None:
        """Take over another's factor. `places` has each of its columns' place here, or −1."""
        self.face = face = old.face
        columns = places[face.columns[: face.size[0]]]
        for slot in np.flatnonzero((columns < 0) & (face.scales[: len(columns)] != 0)):
            remove(face, slot, np.empty(len(columns), np.float32))
        face.columns[: len(columns)] = columns.clip(0)
        self.state.counts[kernels.WASTED] = old.state.counts[kernels.WASTED]

    def solve(self, lams: Floats, previous: float = np.inf) -> Floats:
        """β at each λ, each from the one before. The β in hand is that of the `previous` λ."""
        state, lams = self.state, np.append(previous, lams)
        betas, counts = np.empty((len(lams), len(state.beta))), state.counts
        betas[0], counts[: kernels.WASTED] = state.beta, (1, 0, 0)
        # Beside a dominant column, λ and not y is the size of what is left to resolve.
        targets = TOLERANCE * (1e4 * lams / self.longest).clip(1e-3 * self.y_norm, self.y_norm)
        penalty = self.blocks, self.profile
        while not kernels.descend(
            state, self.face, *penalty, lams, targets, betas, *self._scratch()
        ):
            size = int(np.count_nonzero(state.beta))
            if len(self.face.columns) < 1.1 * size + 8:
                self.face = Face.empty(min(3 * size // 2, 9 * len(state.beta) // 8) + 72, True)
            kernels.reset_face(state, self.face, *penalty, lams[counts[kernels.POINT]])
            if size:
                factorize(self.face)
            counts[kernels.WASTED] = -1
        if not np.isfinite(state.beta.sum()):
            raise SolverError("the descent diverged")
        self.sweeps = int(counts[kernels.ALL_SWEEPS])
        return betas[1:]

    def _scratch(self) -> tuple[Floats, np.ndarray]:
        room = max(len(self.state.beta), len(self.face.columns))
        return np.empty((4, room)), np.empty(room, np.float32)
