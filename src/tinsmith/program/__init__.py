"""The `Program` that users hold, with what it needs to be called, copied, exported and loaded."""
