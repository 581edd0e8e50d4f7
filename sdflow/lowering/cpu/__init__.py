"""The decisions for host code: threads, vectors, accumulators and memory."""
