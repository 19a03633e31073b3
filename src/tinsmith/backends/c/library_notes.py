"""Says in the report which layers call a vendor's library, and what that leaves unknown."""

from collections import Counter
from collections.abc import Sequence

from tinsmith.backends.c.schedule import LayerName, Step
from tinsmith.kernels.isa.nnlib.calls import KIND_PREFIX
from tinsmith.targets.cpu import CpuTarget


def library_notes(steps: Sequence[Step], target: CpuTarget) -> tuple[str, ...]:
    if not target.calls_nnlib:
        return ()
    layers = dict.fromkeys(step.layer for step in steps)
    calling = dict.fromkeys(s.layer for s in steps if s.kernel.kind.startswith(KIND_PREFIX))
    if not calling:
        return ("No layer calls nnlib, which gets only int8 layers. This has never run on a DSP.",)
    own = [layer for layer in layers if layer not in calling]
    return (
        f"{len(calling)} of {len(layers)} layers call nnlib: {_listed(list(calling))}.",
        *([f"The others are plain C: {_listed(own)}."] if own else []),
        "This has never run on a DSP. Scalar stand-ins take nnlib's place in the check, and in the"
        " sizes of the code and the stack.",
    )


def _listed(layers: Sequence[LayerName]) -> str:
    counts = Counter(layer.origin.module or layer.ops[0] for layer in layers)
    return ", ".join(name if n == 1 else f"{name} ({n} layers)" for name, n in counts.items())
