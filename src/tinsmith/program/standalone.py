"""A model that Tinsmith compiled. It needs NumPy, and no C compiler, PyTorch or Tinsmith.

model = Model()
outputs = model(inputs)
"""

# A wheel has this module as its `__init__.py`, with copies of the modules that it imports.

from pathlib import Path
from typing import Any

from tinsmith.errors import Error
from tinsmith.program.instance import Instance
from tinsmith.program.prebuilt import open_folder

__all__ = ["Error", "Model"]


class PackagedModel:
    """Takes and gives NumPy arrays where the original module takes and gives tensors.

    Each has its own state and memory. Threads may share one, and take turns.
    """

    def __init__(self) -> None:
        self._instance: Instance = _PackagedInstance()
        self._names = self.entry_points

    @property
    def entry_points(self) -> tuple[str, ...]:
        return tuple(self._instance.callers)

    def __getitem__(self, name: str) -> "PackagedModel":
        """Returns a view of one entry point, which shares this model's state."""
        self._instance.require_entry_point(name)
        view = object.__new__(PackagedModel)
        view._instance, view._names = self._instance, (name,)
        return view

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Runs the entry point that takes these inputs, or raises `Error` if none does."""
        return self._instance.call(self._names, inputs, keywords)

    def reset(self) -> None:
        """Puts the state back to its first value."""
        self._instance.reset()


class _PackagedInstance(Instance):
    """A pickle of this holds only the state, since the other side has the same wheel."""

    def __init__(self, state: Any = None) -> None:
        super().__init__(open_folder(Path(__file__).with_name("prebuilt")))
        if state is not None:
            self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return _PackagedInstance, (self.state,)


Model = PackagedModel
