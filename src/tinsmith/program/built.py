"""A model with its graphs and executables, and all that a `Program` does with them beside calls.

Nothing here takes a lock: the `Program` holds its instance's while it is in here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinsmith import files
from tinsmith.backends.c.names import check_name
from tinsmith.backends.c.native import NativeExecutable
from tinsmith.backends.interface import Executable, ExportOptions, Measurement
from tinsmith.build import build_models, require_varying_sizes
from tinsmith.data.board_log import read_board_log
from tinsmith.data.outputs import device_outputs
from tinsmith.data.samples import samples
from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.ir.runs import encoded
from tinsmith.program import export, prebuilt, warm_start, wheel
from tinsmith.program.calling import select_entry_point
from tinsmith.program.entry_points import EntryPoint, overview
from tinsmith.program.warm_start import LoadOptions, SavedModel
from tinsmith.progress import progress
from tinsmith.report.report import Report
from tinsmith.tin import archive
from tinsmith.tin.model import Model, positive
from tinsmith.verify import verification
from tinsmith.verify.board import verify_board
from tinsmith.verify.checker import Checker
from tinsmith.verify.findings import Verification
from tinsmith.verify.verdict import checked_models

Names = tuple[str, ...]
"""The entry points that a program, or a view of it, stands for."""


class BuiltModel:
    def __init__(
        self, models: Sequence[Model], executables: Sequence[Executable], threads: int
    ) -> None:
        self.models, self.threads = tuple(models), threads
        self.entries = tuple(map(EntryPoint, models, executables))
        self.reference_state: Sequence[Array] | None = None
        """The interpreter's own state, or None while that is the first one."""
        self._reports: dict[Names, Report] = {}

    @staticmethod
    def from_file(file: SavedModel) -> "BuiltModel":
        """Builds a saved model, and checks it if it now runs elsewhere than it was checked."""
        target, threads, verify = file.options
        threads = positive("threads", threads)
        saved = archive.read(file.path, file.content)
        recipe, checked_on = saved[0].recipe.moved_to(target), saved[0].accuracy.checked_on
        if any(model.signature.sizes for model in saved):
            require_varying_sizes(recipe)
        models = [replace(model, recipe=recipe) for model in saved]
        with progress() as show:
            show(f"Building for {recipe.target}")
            executables = build_models(models, threads)
            checkers = list(map(Checker, models, executables))
            if (recipe, checkers[0].runs_on) != (saved[0].recipe, checked_on):
                models = [replace(m, accuracy=replace(m.accuracy, checked_on=None)) for m in models]
                if verify and checked_on:
                    show("Checking against the interpreter")
                    models = checked_models(checkers)
        return BuiltModel(models, executables, threads)

    def rebuilt(self) -> "BuiltModel":
        """Returns the same model with memory of its own, in its first state."""
        return BuiltModel(self.models, build_models(self.models, self.threads), self.threads)

    def only(self, names: Names) -> EntryPoint:
        """Returns the entry point of a program that must have just one."""
        if len(names) > 1:
            raise InputError(
                f"This needs one of the entry points {', '.join(names)}.\n"
                f"  Name it, as in program[{names[0]!r}] or --entry {names[0]}."
            )
        return self._named(names)[0]

    def reference(self, names: Names, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        entry, call = select_entry_point(self._named(names), inputs, keywords)
        interpreter = entry.interpreter
        interpreter.reset()
        if self.reference_state is not None:
            interpreter.state = list(self.reference_state)
        outputs = interpreter.run(encoded(entry.model.graph, call.views))
        self.reference_state = interpreter.state or None
        return entry.result(outputs, call)

    def report(self, names: Names) -> Report:
        if names not in self._reports:
            self._reports[names] = overview(self._named(names))
        return self._reports[names]

    def profile(
        self, names: Names, inputs: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Measurement:
        if inputs or keywords:
            entry, call = select_entry_point(self._named(names), inputs, keywords)
            views = call.views
        else:
            entry = self.only(names)
            views = list(entry.model.example)
        return entry.executable.measure(encoded(entry.model.graph, views))

    def verify(self, names: Names, against: Any, inputs: Any, outputs: Any) -> Verification:
        if run := read_board_log(outputs):
            executables: Sequence[Executable] = [entry.executable for entry in self.entries]
            if run.threads != self.threads:
                executables = build_models(self.models, run.threads)
            board = verify_board(self.models, executables, run)
            if against is None and inputs is None:
                return board
            here = self.verify(names, against, inputs, None)
            return replace(board, checks=board.checks + here.checks, notes=board.notes + here.notes)
        if len(names) > 1 and inputs is None and outputs is None:
            return verification.verify_together(self._checkers(against))
        entry = self.only(names)
        steps = None if inputs is None else list(samples(inputs, entry.model.signature))
        count = len(steps) if steps else 1
        from_device = None if outputs is None else device_outputs(outputs, entry.model, count)
        checker = self._checkers(against)[self.entries.index(entry)]
        return verification.verify(checker, steps, from_device)

    def export(
        self,
        folder: Path,
        name: str,
        with_wheel: bool,
        extras: Mapping[str, bytes],
        **placement: Any,
    ) -> None:
        check_name(name)
        options = ExportOptions(**placement)
        wheels = wheel.wheel_files(self.entries, name) if with_wheel else {}
        export.write(
            folder, name, {**export.contents(self.entries, name, options), **wheels, **extras}
        )

    def to_bytes(self) -> bytes:
        return archive.to_bytes(self.models)

    def save(self, path: files.PathLike) -> None:
        checksum = archive.write(path, self.models)
        if Path(path).stat().st_size in warm_start.CACHED_SIZES:
            self.store(checksum, LoadOptions(threads=self.threads))

    def store(self, checksum: str, options: LoadOptions) -> None:
        """Leaves the libraries in the build cache, for the next `load` of this file."""
        entries = []
        for entry in self.entries:
            if not isinstance(entry.executable, NativeExecutable):
                return
            library = entry.executable.library
            entries.append(prebuilt.PrebuiltEntry(entry.name, entry.signature, library.files))
        weights = library.weights
        warm_start.store(
            checksum, options, lambda: prebuilt.folder_contents(entries, weights.tobytes())
        )

    def _named(self, names: Names) -> list[EntryPoint]:
        return [entry for entry in self.entries if entry.name in names]

    def _checkers(self, against: Any) -> list[Checker]:
        """Checking resets the state, so a model that has any is built again."""
        models = list(self.models)
        executables: Sequence[Executable] = [entry.executable for entry in self.entries]
        if models[0].graph.states:
            executables = build_models(models, self.threads)
        if against is None:
            return list(map(Checker, models, executables))
        return list(map(Checker, models, executables, verification.sources_of(models, against)))
