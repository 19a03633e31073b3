"""Tinsmith beside five other runtimes on this CPU, in one run."""
