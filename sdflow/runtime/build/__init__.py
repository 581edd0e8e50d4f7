"""From source text to a loaded library or cubin, through the disk cache."""
