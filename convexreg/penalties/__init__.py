"""Each penalty P once. A penalty holds no λ and no t."""

from convexreg.penalties.base import Penalty
from convexreg.penalties.custom import CustomPenalty
from convexreg.penalties.elastic import Elastic

__all__ = ["CustomPenalty", "Elastic", "Penalty"]
