"""Operators on quantized codes: TOSA's primitives, and composites that are defined by them."""
