"""A dataflow compiler for NumPy programs."""
