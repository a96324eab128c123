"""Monte Carlo comparisons of any scikit-learn regressors, and the studies built on them."""

from convexreg.simulation import scenarios, studies
from convexreg.simulation.means import james_stein, nested_gic
from convexreg.simulation.replications import simulate
from convexreg.simulation.results import Simulation
from convexreg.simulation.scenarios import Scenario

__all__ = [
    "Scenario",
    "Simulation",
    "james_stein",
    "nested_gic",
    "scenarios",
    "simulate",
    "studies",
]
