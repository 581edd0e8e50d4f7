"""Code generation: a valid graph becomes C++ for the host and CUDA for the device."""
