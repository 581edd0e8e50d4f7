"""Running on a GPU or its emulator: queues of work, transfers, routines, and the replay of recorded calls."""
