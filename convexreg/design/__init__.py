"""From the user's data to the standardized matrix that the solvers see, and back."""

from convexreg.design.centring import Centred, centre
from convexreg.design.columns import Columns
from convexreg.design.inputs import Data, read_data
from convexreg.design.sources import is_streamed
from convexreg.design.spectrum import Spectrum
from convexreg.design.standardized import Design
from convexreg.design.stream import Stream
from convexreg.design.subspace import Subspace

__all__ = [
    "Centred",
    "Columns",
    "Data",
    "Design",
    "Spectrum",
    "Stream",
    "Subspace",
    "centre",
    "is_streamed",
    "read_data",
]
