"""Runs compilers, simulators and vendors' tools. Only this package starts other processes."""
