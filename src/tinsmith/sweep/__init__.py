"""Compares the compiler with PyTorch on random models, and shrinks those that fail.

`steps` lists the lines that models are made of, and `cases` joins them into Python source. `trial`
compiles and judges a batch of cases, and `search` runs the whole sweep.
"""
