"""Compiles for tile NPUs that speak PTO: a graph becomes calls of tile kernels, in C++."""
