"""Writes the vector functions that follow from any vector unit's rows.

These are the types, the loads and stores, and the work across lanes. A vector unit replaces one by
having a row of the same name.
"""

from collections.abc import Iterator

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.mathematics import MATHEMATICS
from tinsmith.kernels.isa.vector_unit import OPTIONAL_SIGNATURES, SIGNATURES, VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function
from tinsmith.kernels.scalar import LIBM

LANE_BY_LANE = {
    **{name: f"{name}f(x[i])" for name in LIBM if f"v_{name}" not in SIGNATURES},
    **{name: f"{name}f(x[i], y[i])" for name in ("fmod", "pow", "atan2")},
    **{name: f"{name}_float(x[i], y[i])" for name in ("floor_div", "remainder")},
}
"""What is left to the C library, unless `MATHEMATICS` has it."""

MOVED = (
    Element.FLOAT32,
    Element.FLOAT16,
    Element.INT32,
    Element.INT16,
    Element.INT8,
    Element.UINT8,
)


def _types(lanes: int) -> Iterator[Helper]:
    names = {"vf": "float", "vi": "int32_t", "vu": "uint32_t", "vl": "uint64_t", "vs": "int16_t"}
    for name, scalar in names.items():
        yield Helper(name, f"typedef {scalar} {name} __attribute__((vector_size({4 * lanes})));")


def _moves(lanes: int) -> Iterator[Helper]:
    for element in MOVED:
        vector, name, stored = "vf" if element.is_float else "vi", element.value, element.stored
        if element.size == 4:
            yield function(
                f"{vector} v_load_{name}(const {stored} *p)",
                f"{vector} x;\nmemcpy(&x, p, sizeof x);\nreturn x;",
            )
            yield function(
                f"void v_store_{name}({stored} *p, {vector} x)", "memcpy(p, &x, sizeof x)"
            )
        yield function(
            f"{vector} v_load_some_{name}(const {stored} *p, int n)",
            f"""
            {stored} all[{lanes}] = {{0}};
            memcpy(all, p, n * sizeof *p);
            return v_load_{name}(all);
            """,
        )
        yield function(
            f"void v_store_some_{name}({stored} *p, {vector} x, int n)",
            f"""
            {stored} all[{lanes}];
            v_store_{name}(all, x);
            memcpy(p, all, n * sizeof *p);
            """,
        )
    yield function("vi v_load_raw(const void *p)", "vi x;\nmemcpy(&x, p, sizeof x);\nreturn x;")
    yield function("void v_store_raw(void *p, vi x)", "memcpy(p, &x, sizeof x)")
    yield function(
        "void v_store_bytes(int8_t *p, vi x, int first, int n)",
        "memcpy(p, (const int8_t *)&x + first, n)",
    )
    yield function(
        "vi v_splat_raw(const void *p)", "int32_t x;\nmemcpy(&x, p, sizeof x);\nreturn vi_splat(x);"
    )
    # Each lane spreads its nibbles over its bytes or its halves, and takes 8 off each of them.
    yield function(
        "vi v_load_nibble_quads(const int8_t *p)",
        """
        const vu four = (vu)v_load_int16((const void *)p) & 0xffff;
        return (vi)((((four | four << 12) & 0x0f0f0f0f) + 0x78787878) ^ 0x80808080);
        """,
    )
    yield function(
        "vi v_load_nibble_pairs(const int8_t *p)",
        """
        const vu two = (vu)v_load_uint8((const void *)p);
        return (vi)((((two | two << 12) & 0x000f000f) + 0x7ff87ff8) ^ 0x80008000);
        """,
    )
    yield function(
        "vf v_round_to_half(vf x)",
        f"uint16_t all[{lanes}];\nv_store_float16(all, x);\nreturn v_load_float16(all);",
    )


def _across_lanes(lanes: int) -> Iterator[Helper]:
    yield function("vi v_lane_numbers(void)", f"(vi){{{', '.join(map(str, range(lanes)))}}}")
    for name, combined in (("add", "x + {}"), ("max", "v_max(x, {})"), ("min", "v_min(x, {})")):
        steps, distance = [], lanes
        while distance := distance // 2:
            swapped = ", ".join(f"x[{lane ^ distance}]" for lane in range(lanes))
            steps.append(f"x = {combined.format(f'(vf){{{swapped}}}')};\n")
        yield function(f"float v_fold_{name}(vf x)", f"{''.join(steps)}return x[0];")
    yield function(
        "vi v_max_bytes(vi a, vi b)",
        f"""
        typedef int8_t codes __attribute__((vector_size({4 * lanes})));
        return vi_select((vi)((codes)a > (codes)b), a, b);
        """,
    )
    half = lanes // 2
    for name, first in (("low", 0), ("high", half)):
        pairs = ", ".join(f"a[{lane}], b[{lane}]" for lane in range(first, first + half))
        yield function(f"vi v_zip_{name}(vi a, vi b)", f"(vi){{{pairs}}}")
    for name, call in LANE_BY_LANE.items():
        signature = f"vf v_{name}(vf x{', vf y' if 'y[i]' in call else ''})"
        body = f"for (int i = 0; i < {lanes}; ++i) x[i] = {call};\nreturn x;"
        yield function(signature, body, inline=False)


def vector_helpers(unit: VectorUnit) -> tuple[Helper, ...]:
    """Returns every vector function. Of two with one name, the later is the better."""
    signatures = SIGNATURES | OPTIONAL_SIGNATURES
    rows = [function(signatures[name], body) for name, body in unit.rows.items()]
    lanes = unit.lanes
    return (*_types(lanes), *_moves(lanes), *_across_lanes(lanes), *MATHEMATICS, *rows)
