"""Checks a compiled program against the user's own model, and says what is at fault.

`verdict` runs the check that ends a compile, and `end_to_end` measures the report's accuracy.
`verification` implements `Program.verify`. Both use `checker`, which compares the stages of a
compilation. `judge` decides whether two results are the same, and `locate` and `drift` find the
layer to blame.
"""
