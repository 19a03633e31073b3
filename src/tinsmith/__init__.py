"""An ahead-of-time compiler from PyTorch to small devices."""
