"""The import rules, by family. Importing this package registers them all in `rule.RULES`."""

from tinsmith.frontends.tflite.rules import (  # noqa: F401
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    movement,
    pooling,
    products,
    recurrent,
    reduction,
    shapes,
)
