"""What `optimize` chooses: its stages, what pays, and plans. No rewrite imports this package."""
