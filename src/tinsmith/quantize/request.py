"""Says which precision the user asks of each layer: the model's, or that of a module around it."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tinsmith.errors import InputError
from tinsmith.ir import Graph, Node, Op
from tinsmith.quantize.precision import Precision

PINNED = "module_precision asks for it"
_MOST_SHOWN = 5


@dataclass(frozen=True)
class Request:
    """Holds the model's precision, and others for the layers under some module paths."""

    precision: Precision
    modules: Mapping[str, Precision] = field(default_factory=dict)

    @property
    def precisions(self) -> set[Precision]:
        return {self.precision, *self.modules.values()}

    def is_pinned(self, node: Node[Op]) -> bool:
        """Tells whether a module path decides the node's precision, so that no budget may."""
        return self._path(node) is not None

    def of(self, node: Node[Op]) -> Precision:
        path = self._path(node)
        return self.precision if path is None else self.modules[path]

    def _path(self, node: Node[Op]) -> str | None:
        """Returns the longest of the paths that the node lies under."""
        return max(filter(node.origin.is_under, self.modules), key=len, default=None)


def check_module_paths(paths: Iterable[str], graphs: Iterable[Graph]) -> None:
    """Raises `InputError` for a path that no operator comes from, and lists the nearest ones."""
    modules = dict.fromkeys(node.origin.module for graph in graphs for node in graph.nodes)
    ends = ((module, end) for module in modules for end in re.finditer(r"(?<=.)([./]|$)", module))
    known = dict.fromkeys(module[: end.start()] for module, end in ends)
    for path in paths:
        if path not in known:
            endings = [other for other in known if other.endswith(f".{path}")]
            near = [*endings, *difflib.get_close_matches(path[:200], known, _MOST_SHOWN, 0)]
            listed = ", ".join(list(dict.fromkeys(near))[:_MOST_SHOWN])
            advice = f"The nearest paths are {listed}." if near else "It has no submodules."
            raise InputError(
                f"module_precision names {path!r:.200}, and no operator of the model comes from"
                f" it.\n  {advice}"
            )
