"""The instance behind a `Program`, which can also be inspected, pickled and copied.

Calls need only an `Instance`. Reports, checks and exports need the graphs and plans too, which a
`BuiltModel` holds. A program that starts from the build cache gets those when it first needs them,
and until then the compiler is not even imported.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tinsmith.ir.types import Array
from tinsmith.program import prebuilt, warm_start
from tinsmith.program.calling import Caller
from tinsmith.program.instance import Instance
from tinsmith.program.tensors import TensorCaller
from tinsmith.program.warm_start import LoadOptions, SavedModel

if TYPE_CHECKING:
    from tinsmith.program.built import BuiltModel


class LazyInstance(Instance):
    """`source` is the built model, or else the file to build it from."""

    def __init__(self, callers: Sequence[Caller], source: "BuiltModel | SavedModel") -> None:
        super().__init__(callers)
        self._source = source

    @staticmethod
    def of(built: "BuiltModel") -> "LazyInstance":
        return LazyInstance(built.entries, built)

    @staticmethod
    def open(saved: SavedModel) -> "LazyInstance":
        """Starts a saved model from the build cache, or else builds it and leaves it there."""
        checksum = saved.checksum()
        if checksum and (folder := warm_start.find(checksum, saved.options)):
            return LazyInstance(prebuilt.open_folder(folder, TensorCaller), saved)
        built = _build(saved)
        if checksum:
            built.store(checksum, saved.options)
        return LazyInstance.of(built)

    @property
    def built(self) -> "BuiltModel":
        """The built model. If it has to be built now, it takes over the calls and the state."""
        with self.lock:
            if isinstance(self._source, SavedModel):
                built, state = _build(self._source), self.state
                self._source, self.callers = built, {entry.name: entry for entry in built.entries}
                self.state = state
            return self._source

    def reset(self) -> None:
        with self.lock:
            super().reset()
            if not isinstance(self._source, SavedModel):
                self._source.reference_state = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the model as a `.tin` in memory, so the other side builds it for its own CPU."""
        with self.lock:
            source = self._source
            if isinstance(source, SavedModel):
                return _unpickled, (source, self.state, None)
            saved = SavedModel("the pickle", source.to_bytes(), LoadOptions(threads=source.threads))
            return _unpickled, (saved, self.state, source.reference_state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyInstance":
        """Builds the same graphs again, which works even for a model that no `.tin` can hold."""
        with self.lock:
            source = self._source
            if isinstance(source, SavedModel):
                return _unpickled(source, self.state, None)
            copy = LazyInstance.of(source.rebuilt())
            copy.state, copy.built.reference_state = self.state, source.reference_state
            return copy


def _build(saved: SavedModel) -> "BuiltModel":
    from tinsmith.program.built import BuiltModel

    return BuiltModel.from_file(saved)


def _unpickled(
    saved: SavedModel, state: Sequence[Array], reference_state: Sequence[Array] | None
) -> LazyInstance:
    instance = LazyInstance.open(saved)
    instance.state = state
    if reference_state is not None:
        instance.built.reference_state = reference_state
    return instance
