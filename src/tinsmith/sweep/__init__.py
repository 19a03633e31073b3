"""Compares the compiler with PyTorch on random models, and shrinks those that fail."""
