"""What a program leaves to Python as it runs: output, random draws, and calls of other libraries."""
