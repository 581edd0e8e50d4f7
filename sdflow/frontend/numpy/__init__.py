"""The table of NumPy's, SciPy's and Python's functions, as a trace computes them."""
