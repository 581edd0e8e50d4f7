"""Finding the ranks that a user means."""

from __future__ import annotations

import sys
from typing import Any

from sdflow.runtime.mpi import launcher
from sdflow.runtime.mpi.ranks import ALONE, Ranks


def ranks_of(comm: Any = None) -> Ranks:
    """Those of an mpi4py communicator, by default all. A process that has nothing to do with MPI never starts it."""
    if isinstance(comm, Ranks):
        return comm
    if comm is None and not launcher.is_launched() and "mpi4py.MPI" not in sys.modules:
        return ALONE
    from sdflow.runtime.mpi.communicator import Communicator

    return Communicator.of(comm)
