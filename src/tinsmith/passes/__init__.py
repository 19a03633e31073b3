"""Holds the passes: functions that take a graph and return one that computes the same."""
