"""Checks a compiled program against the user's own model, and says what is at fault.

`checker` compares the stages of a compilation, and `judge` decides whether two results are the
same. `locate` and `drift` find the layer to blame. `verification` implements `Program.verify`.
"""
