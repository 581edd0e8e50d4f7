"""From a caller's arguments to a run, and from its results back to the caller's library."""
