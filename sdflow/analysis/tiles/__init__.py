"""Tile kernels: maps over tiles whose statements work on whole tiles, and whose products run on tensor cores."""
