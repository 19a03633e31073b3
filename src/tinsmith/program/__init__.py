"""Compiled programs: calling, checking, reporting, saving and loading them."""
