"""Rewrites of a graph that prove their own legality."""
