"""From PyTorch to the IR. This is the only package that imports torch."""

from tinsmith.frontend.model import Imported, import_entry_points, import_model
from tinsmith.frontend.oracle import Oracle
from tinsmith.frontend.tensors import to_array, to_tensor

__all__ = ["Imported", "Oracle", "import_entry_points", "import_model", "to_array", "to_tensor"]
