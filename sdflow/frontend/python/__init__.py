"""The walk over Python: from a Python function to a graph.

The function's syntax tree is interpreted with symbolic values (`values`), and writes statements as it goes (`tracer`).
`expressions`, `statements`, `loops` and `calls` walk the tree, and `frontend.numpy` holds NumPy itself.
"""
