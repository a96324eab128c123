"""Each penalty P once. A penalty holds no λ and no t."""

from convexreg.penalties.base import Penalty
from convexreg.penalties.custom import read_penalty
from convexreg.penalties.elastic import Elastic

__all__ = ["Elastic", "Penalty", "read_penalty"]
