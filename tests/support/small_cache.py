"""Makes small layers take the paths of large ones."""

from dataclasses import replace

from tinsmith.kernels import dispatch


def shrink_the_cache(monkeypatch, cache_bytes):
    """Has products generated for a second cache of this size, with room for any scratch."""

    def generate(machine, layer, *others, original=dispatch.generate):
        small = replace(machine, target=replace(machine.target, cache_bytes=cache_bytes))
        return original(small, replace(layer, headroom=1 << 22), *others)

    monkeypatch.setattr(dispatch, "generate", generate)
