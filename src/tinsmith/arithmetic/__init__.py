"""Defines integer arithmetic with TOSA 1.0's exact meaning, on plain arrays."""
