"""Builds the layers that several model formats have, out of the IR's operators.

Each function takes a `Builder` and values, adds nodes, and returns the result. Axes are not
negative and operands share a dtype, since each front end settles its own format's conventions
first. Nothing here imports a framework.
"""
