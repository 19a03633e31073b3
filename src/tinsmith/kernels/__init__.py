"""Kernel generators: Python functions from views of memory to C functions."""
