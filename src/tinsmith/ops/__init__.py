"""Operator definitions, by family. Each class holds its attributes, type rule and meaning."""
