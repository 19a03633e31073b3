"""Kernels for every element type and every target: indexing, ordering, reducing and recurring."""
