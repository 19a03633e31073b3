"""A compiled model, as the user holds it."""

import copy
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tinsmith import files
from tinsmith.backends.c.names import check_name
from tinsmith.backends.interface import Executable, ExportOptions, Measurement
from tinsmith.build import build_entry_points
from tinsmith.data.outputs import device_outputs
from tinsmith.data.samples import samples
from tinsmith.errors import InputError
from tinsmith.ir.runs import encoded
from tinsmith.program import export
from tinsmith.program.calling import EntryPoint, select_entry_point
from tinsmith.program.entry_points import overview
from tinsmith.report.report import Report
from tinsmith.tin import archive
from tinsmith.tin.model import Model
from tinsmith.verify import verification
from tinsmith.verify.checker import Checker
from tinsmith.verify.findings import Verification


class Program:
    """What `tinsmith.compile` and `tinsmith.load` give. Threads may share one, and take turns."""

    def __init__(self, models: Sequence[Model], executables: Sequence[Executable]) -> None:
        self._all = self._chosen = tuple(map(EntryPoint, models, executables))
        self._lock = threading.Lock()

    @property
    def entry_points(self) -> tuple[str, ...]:
        return tuple(entry.model.name for entry in self._all)

    def __getitem__(self, name: str) -> "Program":
        """The same program and state, with calls, `profile`, `verify` and `report` for only this
        entry point."""
        if name not in self.entry_points:
            raise InputError(
                f"There is no entry point {name!r}.\n  There is: {', '.join(self.entry_points)}."
            )
        view = copy.copy(self)
        view._chosen = (self._all[self.entry_points.index(name)],)
        vars(view).pop("report", None)
        return view

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Runs on the target or its simulator. Takes and gives what the module does.

        Tensors give tensors, and NumPy arrays give arrays. Their shapes pick the entry point.
        """
        entry, arguments = select_entry_point(self._chosen, inputs, keywords)
        with self._lock:
            outputs = entry.run(arguments.views)
        return entry.result(outputs, arguments)

    def reference(self, /, *inputs: Any, **keywords: Any) -> Any:
        """The same as a call, on the NumPy interpreter, which has its own copy of the state."""
        entry, arguments = select_entry_point(self._chosen, inputs, keywords)
        with self._lock:
            outputs = entry.interpreter.run(encoded(entry.model.graph, arguments.views))
            for other in self._all:
                other.interpreter.state = entry.interpreter.state
        return entry.result(outputs, arguments)

    def reset(self) -> None:
        """Puts the state back to its first value."""
        with self._lock:
            for entry in self._all:
                entry.executable.reset()
                entry.interpreter.reset()

    @cached_property
    def report(self) -> Report:
        return overview(self._chosen)

    def profile(self, /, *inputs: Any, **keywords: Any) -> Measurement:
        """Measures a run, layer by layer, and leaves the state alone. With no inputs, it runs
        the example."""
        if inputs or keywords:
            entry, (_, views, _) = select_entry_point(self._chosen, inputs, keywords)
        else:
            entry = self._only()
            views = list(entry.model.example)
        with self._lock:
            return entry.executable.measure(encoded(entry.model.graph, views))

    def verify(self, against: Any = None, inputs: Any = None, outputs: Any = None) -> Verification:
        """Compares with PyTorch on `inputs` and on generated ones, and leaves the state alone.

        `against` is the model, and `inputs` is data, as `compile` takes them. With `outputs`, it
        judges what a device produced for those inputs. A failure is in the result, not raised.
        """
        if len(self._chosen) > 1 and inputs is None and outputs is None:
            checkers = self._checkers(against)
            with self._lock:
                return verification.verify_together(checkers)
        entry = self._only()
        steps = None if inputs is None else list(samples(inputs, entry.model.signature))
        count = len(steps) if steps else 1
        from_device = None if outputs is None else device_outputs(outputs, entry.model, count)
        checker = self._checkers(against)[self._all.index(entry)]
        with self._lock:
            return verification.verify(checker, steps, from_device)

    def export(
        self,
        folder: files.PathLike,
        name: str = "model",
        *,
        separate_state: bool = False,
        weights_section: str | None = None,
        arena_section: str | None = None,
    ) -> Path:
        """Writes all that a firmware or an app needs. It never replaces a file of the user's.

        Args:
            name: what the files and all C identifiers start with.
            separate_state: keep the state in a buffer of its own, so that several models can share
                one arena. The C functions then take that buffer too.
            weights_section: the linker section to put the weights in.
            arena_section: define an arena, `name_arena`, in this linker section.
        """
        check_name(name)
        options = ExportOptions(bool(separate_state), weights_section, arena_section)
        with self._lock:
            contents = export.contents(self._all, name, options)
        export.write(Path(folder), name, contents)
        return Path(folder)

    def save(self, path: files.PathLike) -> None:
        """Writes a `.tin` file: the graph, its weights, the example inputs and the report."""
        archive.write(path, [entry.model for entry in self._all])

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def _only(self) -> EntryPoint:
        if len(self._chosen) > 1:
            first = self.entry_points[0]
            raise InputError(
                f"This needs one of the entry points {', '.join(self.entry_points)}.\n"
                f"  Name it, as in program[{first!r}] or --entry {first}."
            )
        return self._chosen[0]

    def _checkers(self, against: Any) -> list[Checker]:
        """Checking resets the state, so a model that has any is built again."""
        models = [entry.model for entry in self._all]
        executables: Sequence[Executable] = [entry.executable for entry in self._all]
        if models[0].graph.states:
            executables = build_entry_points([model.graph for model in models], models[0].recipe)
        if against is None:
            return list(map(Checker, models, executables))
        return list(map(Checker, models, executables, verification.sources_of(models, against)))


def model_of(program: Program) -> Model:
    """For the command line. It is no attribute, since those are public for ever."""
    return program._only().model
