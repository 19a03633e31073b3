"""Post-training quantization: from a float graph to one of lower precision, for any target."""
