"""The front end for PyTorch, built on `torch.export`. No other package imports torch."""

from tinsmith.frontends.torch.model import import_entry_points, import_model
from tinsmith.frontends.torch.tensors import to_array, to_tensor

__all__ = ["import_entry_points", "import_model", "to_array", "to_tensor"]
