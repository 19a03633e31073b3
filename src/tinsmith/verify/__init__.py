"""Compares the stages of a compilation, and finds the layer and the stage at fault."""
