"""The `.tin` file: a compiled model as data, its schema, and migrations from older versions."""
