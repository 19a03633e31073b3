"""Writes regions as TOSA 1.0, and compiles that for the targets `tosa`, `vgf` and Ethos-U.

`translate.py` turns a region into a `TosaModel`, by the spellings in `elementwise.py`,
`movement.py` and `windows.py`. A spelling is the function that writes one operator of the IR in
TOSA. `flatbuffer.py` serializes the model, and `reference.py`, `vgf.py` and `ethos.py` are
the targets.
"""
