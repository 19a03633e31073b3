"""`Program`, which is a compiled model as the user holds it, and `load`, which opens a saved one.

This module imports little, so that a program from the build cache starts at once. The work is done
by its `LazyInstance` and that instance's `BuiltModel`.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinsmith.program.lazy_instance import LazyInstance
from tinsmith.program.warm_start import LoadOptions, SavedModel

if TYPE_CHECKING:
    from tinsmith.backends.interface import Measurement
    from tinsmith.files import PathLike
    from tinsmith.report.report import Report
    from tinsmith.tin.model import Model
    from tinsmith.verify.findings import Verification


class Program:
    """What `tinsmith.compile` and `tinsmith.load` give.

    Threads may share one, and take turns. A fork, a pickle or a deep copy gets a program of its
    own, which goes on from the state that this one has then.
    """

    def __init__(self, instance: LazyInstance, names: tuple[str, ...] | None = None) -> None:
        self._instance = instance
        self._names = names or tuple(instance.callers)

    @property
    def entry_points(self) -> tuple[str, ...]:
        return tuple(self._instance.callers)

    def __getitem__(self, name: str) -> "Program":
        """Returns a view of one entry point, which shares this program's state."""
        self._instance.require_entry_point(name)
        return Program(self._instance, (name,))

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Runs on the target or its simulator. Takes and gives what the module does.

        Tensors give tensors, and NumPy arrays give arrays. Their shapes pick the entry point.
        """
        return self._instance.call(self._names, inputs, keywords)

    def reference(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Runs as a call does, but on the NumPy interpreter, which has a state of its own."""
        with self._instance.lock:
            return self._instance.built.reference(self._names, inputs, keywords)

    def reset(self) -> None:
        """Puts the state back to its first value."""
        self._instance.reset()

    @property
    def report(self) -> "Report":
        with self._instance.lock:
            return self._instance.built.report(self._names)

    def profile(self, /, *inputs: Any, **keywords: Any) -> "Measurement":
        """Measures a run, layer by layer, and leaves the state alone. With no inputs, it runs
        the example."""
        with self._instance.lock:
            return self._instance.built.profile(self._names, inputs, keywords)

    def verify(
        self, against: Any = None, inputs: Any = None, outputs: Any = None
    ) -> "Verification":
        """Compares with the model on `inputs` and on generated ones, and leaves the state alone.

        `against` is the model, and `inputs` is data, as `compile` takes them. With `outputs`, it
        judges what a device produced for those inputs. A failure is in the result, not raised.
        """
        with self._instance.lock:
            return self._instance.built.verify(self._names, against, inputs, outputs)

    def export(
        self,
        folder: "PathLike",
        name: str = "model",
        *,
        separate_state: bool = False,
        weights_section: str | None = None,
        arena_section: str | None = None,
        wheel: bool = False,
    ) -> Path:
        """Writes all that a firmware or an app needs. It never replaces a file of the user's.

        Args:
            name: what the files and all C identifiers start with.
            separate_state: keep the state in a buffer of its own, so that several models can share
                one arena. The C functions then take that buffer too.
            weights_section: the linker section to put the weights in.
            arena_section: define an arena, `name_arena`, in this linker section.
            wheel: also build a Python wheel of the model, which needs only NumPy.
        """
        with self._instance.lock:
            self._instance.built.export(
                Path(folder),
                name,
                wheel,
                self._extra_files(name, bool(separate_state)),
                separate_state=bool(separate_state),
                weights_section=weights_section,
                arena_section=arena_section,
            )
        return Path(folder)

    def _extra_files(self, name: str, separate_state: bool) -> dict[str, bytes]:
        """Returns what a special kind of program adds to an export."""
        return {}

    def save(self, path: "PathLike") -> None:
        """Writes a `.tin` file: the graph, its weights, the example inputs and the report."""
        self._instance.built.save(path)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def load(
    path: "PathLike", target: str | None = None, threads: int = 1, verify: bool = True
) -> Program:
    """Builds a saved program again, perhaps for another target. It needs no torch.

    With `verify`, one that now runs elsewhere than it was checked is checked again, against the
    interpreter.
    """
    saved = SavedModel.read(os.fspath(path), LoadOptions(target, threads, verify))
    return Program(LazyInstance.open(saved))


def model_of(program: Program) -> "Model":
    """Returns the model of a program's one entry point. A method would be public for ever."""
    return program._instance.built.only(program._names).model
