"""Defines the operators on codes, which are the integers that stand for real numbers.

A few are TOSA's primitives. The others are composites that expand into those.
"""
