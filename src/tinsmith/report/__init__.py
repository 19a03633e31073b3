"""The report on a compiled program.

`figures` gathers the data. `text` renders it for a terminal, and `page` and `charts` as HTML.
"""
