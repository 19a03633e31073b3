"""Holds the back ends, which say what a target takes and turn a graph into its code."""
