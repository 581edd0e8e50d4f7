"""Running graphs: the cache, argument binding, and the CPU, CUDA, emulator and interpreter targets."""
