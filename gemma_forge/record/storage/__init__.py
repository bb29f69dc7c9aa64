"""How the record lies on disk.

Begin with `database`, which opens the SQLite file of `schema.sql`. `codec` converts events to and
from its cells, `liveness` tells whether a run is still going on, and `machines` tells which of the
stored runs were on the same machine. `rehearsed_scripts` keeps a saved plan's scripts by a model.
"""
