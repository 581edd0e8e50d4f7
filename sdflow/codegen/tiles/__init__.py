"""The text of tile kernels."""
