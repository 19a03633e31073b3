"""The front end for `.tflite` files. LiteRT's package reads them, and its kernels are the oracle.

`reader.py` checks the flatbuffer and gives plain records. `importer.py` walks their operators,
and builds each with a function from `rules/`. `model.py` makes entry points of the result.
"""

from tinsmith.frontends.tflite import rules  # noqa: F401 (it fills `RULES`)
from tinsmith.frontends.tflite.model import import_entry_points
from tinsmith.frontends.tflite.rule import RULES

__all__ = ["RULES", "import_entry_points"]
