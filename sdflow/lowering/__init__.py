"""Lowering: the decisions between a scheduled graph and its code."""
