"""Front ends, which turn a user's model into a graph, a signature and an oracle.

Each subpackage reads one format. `interface.py` holds the result that they all give, and
`dispatch.py` picks the front end for a model, so the rest of the compiler never learns its format.
"""
