"""Shows reports as text, JSON and HTML."""
