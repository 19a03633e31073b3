"""Generates the C functions that compute layers. It sees views of memory, and no graph.

`layer.py` describes a layer, and `dispatch.py` turns that into kernels. `isa/` holds all that is
particular to an instruction set. `simd/` and `mcu/` hold the loop nests of large CPUs and of
microcontrollers, and `general/` the kernels that are the same everywhere.
"""
