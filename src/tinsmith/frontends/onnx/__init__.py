"""The front end for `.onnx` files. It needs the extra `onnx`, and never imports torch.

`reader.py` parses and checks the file, `importer.py` walks its graphs and applies the rules in
`rules/`, and `oracle.py` runs the untouched file in ONNX Runtime. `model.py` puts them together.
"""

from tinsmith.frontends.onnx.model import import_entry_points

__all__ = ["import_entry_points"]
