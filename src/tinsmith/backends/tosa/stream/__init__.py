"""Checks the command stream that Vela makes for an Ethos-U against the graph that it was given.

Correct TOSA can still become a wrong stream, and Arm's reference model only runs the TOSA. So
these modules decode the stream and execute it in NumPy, with its real weights, tables and
addresses. `check.py` compares the results with the interpreter's.

The meaning of each register follows Vela's source. Timing, and the waits between the NPU's
units, are not modelled.
"""
