"""Compiles causal language models, and generates text with them.

A language model is an ordinary program with two entry points that share a cache of keys and values.
`model.py` feeds it tokens, and imports no compiler. The other modules build it.
"""
