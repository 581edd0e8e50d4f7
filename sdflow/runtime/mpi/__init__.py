"""Running a distributed graph on MPI ranks. Only `communicator` imports mpi4py."""
