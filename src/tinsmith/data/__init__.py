"""Reads input data in the forms that people have it in."""
