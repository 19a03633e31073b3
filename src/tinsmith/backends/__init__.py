"""Back ends: what each kind of target takes, and how a graph becomes its code."""
