"""Sparse operands: their arrays level by level, the checks on those, and the libraries that they come from."""
