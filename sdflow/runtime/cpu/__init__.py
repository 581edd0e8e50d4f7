"""The host: its processor, threads and numerical libraries."""
