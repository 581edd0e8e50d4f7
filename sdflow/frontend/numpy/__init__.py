"""The NumPy front end: from a Python function to a graph."""
