"""The decisions for a kernel: its launch, its tiles, and where its tensors are."""
