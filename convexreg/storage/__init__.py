"""How models and results are pickled, and how the pickles of earlier versions are read.

`stored` writes and reads the state, `packing` makes it plain, and `history` lists what changed.
"""

from convexreg.storage import former_names, history
from convexreg.storage.stored import Stored

former_names.serve(history.MOVED, history.RETIRED)

__all__ = ["Stored"]
