"""The routines of library nodes on a GPU: kernels of our own, and calls of NVIDIA's libraries."""
