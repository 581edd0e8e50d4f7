"""The walk over Python: from a Python function to a graph.

The function's syntax tree is interpreted with the values of `frontend.arrays`, and writes statements as it goes.
`expressions`, `statements`, `loops` and `calls` walk the tree, and `frontend.numpy` holds NumPy itself.
"""
