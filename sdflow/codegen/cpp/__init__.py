"""The host function: C++ with OpenMP and explicit vectors."""
