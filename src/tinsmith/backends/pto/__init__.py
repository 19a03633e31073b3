"""Tile NPUs that speak PTO: C++ in the pto-isa dialect, and graphs as runs of tile kernels."""
