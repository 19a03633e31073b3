"""Holds the tile kernels that come with Tinsmith.

`KERNELS` is the one registry: the tests, the harness and `tinsmith tile emit --all` read it.
"""

import numpy as np

from tinsmith.tile import Kernel
from tinsmith.tile.library import maps, movement, products, rows

KERNELS: dict[str, Kernel] = {
    "rms_norm": rows.rms_norm,
    "rms_norm_weighted": rows.rms_norm.configure(weighted=True),
    "layer_norm": rows.layer_norm,
    "softmax": rows.softmax,
    "gelu": maps.elementwise.configure(function="gelu"),
    "swiglu": maps.elementwise.configure(function="swiglu"),
    "elementwise": maps.elementwise.configure(broadcast=((), (0,))),
    "reduce_rows": maps.reduce_rows,
    "reduce_columns": maps.reduce_columns,
    "matmul": products.matmul,
    "matmul_int8": products.matmul.configure(dtype=np.int8),
    "linear": products.matmul.configure(transposed=True, biased=True),
    "flash_attention": products.flash_attention,
    "transpose": movement.transpose,
    "split_heads": movement.split_heads,
    "crop": movement.crop,
    "concat": movement.concat,
    "gather": movement.gather,
    "top_k": movement.top_k,
}
