"""What can go wrong beyond bad input, which raises ValueError or TypeError."""


class SolverError(RuntimeError):
    """The solver failed, or its answer could not be certified."""


class UnsuitedSolverError(ValueError):
    """The solver is absent, or cannot express the problem."""
