"""Turns a float graph into one of lower precision, after training and for any target.

`pipeline.py` holds the steps in order. A code is an integer that stands for a real number.
"""
