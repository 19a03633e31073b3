"""The report on a compiled program, and its renderings as text, JSON and HTML."""
