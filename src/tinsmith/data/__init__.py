"""Reads users' data, for calibration, for runs and for checks.

`samples.py` is the way in: it takes a path, arrays or a loader, and yields the inputs of one call
at a time. The other modules each read one kind of file.
"""
