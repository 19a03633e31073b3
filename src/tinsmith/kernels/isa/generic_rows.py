"""Writes every row of a vector unit from the vector types of GCC and Clang alone.

An instruction set starts from these rows, and replaces those that it has instructions for. Here
`v_fma` may round twice, so no integer result goes through floats.
"""


def generic_rows(lanes: int) -> dict[str, str]:
    splat = ", ".join(["x"] * lanes)
    return {
        "v_splat": f"(vf){{{splat}}}",
        "vi_splat": f"(vi){{{splat}}}",
        "v_max": "v_select(a > b, a, b)",
        "v_min": "v_select(a < b, a, b)",
        "vi_max": "vi_select(a > b, a, b)",
        "vi_min": "vi_select(a < b, a, b)",
        "v_sqrt": f"for (int i = 0; i < {lanes}; ++i) x[i] = sqrtf(x[i]);\nreturn x;",
        "v_lookup": f"(vi){{{', '.join(f'table[index[{i}]]' for i in range(lanes))}}}",
        "v_lookup_bytes": """
            uint8_t all[sizeof bytes];
            v_store_raw(all, bytes);
            for (size_t i = 0; i < sizeof all; ++i) all[i] = (uint8_t)table[all[i]];
            return v_load_raw(all);
            """,
        **_products(lanes),
        **_integer_moves(lanes),
        **_ROUNDING,
        **_HALVES,
    }


def _products(lanes: int) -> dict[str, str]:
    def widened(scalar: str, *names: str) -> str:
        wide = ", ".join(f"wide_{name} = __builtin_convertvector({name}, wide)" for name in names)
        return f"typedef {scalar} wide __attribute__((vector_size({8 * lanes})));\nwide {wide};\n"

    return {
        "v_fma": "a * b + c",
        "v_fma_exact": widened("double", "a", "b", "c")
        + "return __builtin_convertvector(wide_a * wide_b + wide_c, vf);",
        "v_scale": widened("int64_t", "x", "multiplier", "shift")
        + "const wide halves = wide_x * wide_multiplier >> (wide_shift - 1);\n"
        "return __builtin_convertvector((halves + 1) >> 1, vi);",
        "v_scale_31": widened("int64_t", "x", "multiplier")
        + "return __builtin_convertvector((wide_x * wide_multiplier + (1 << 30)) >> 31, vi);",
        "v_dot_quads": """
            _Pragma("GCC unroll 4") for (int up = 0; up < 32; up += 8) {
                const vi a = (vi)((vu)activations << up) >> 24, b = (vi)((vu)weights << up) >> 24;
                sum = (vi)((vu)sum + (vu)(a * b));
            }
            return sum;
            """,
    }


def _integer_moves(lanes: int) -> dict[str, str]:
    rows = {}
    for name, size, limits in (
        ("int8", 1, "INT8_MIN, INT8_MAX"),
        ("uint8", 1, "0, UINT8_MAX"),
        ("int16", 2, "INT16_MIN, INT16_MAX"),
    ):
        narrow = f"typedef {name}_t narrow __attribute__((vector_size({size * lanes})));"
        rows[f"v_load_{name}"] = f"""
            {narrow}
            narrow x;
            memcpy(&x, p, sizeof x);
            return __builtin_convertvector(x, vi);
            """
        rows[f"v_store_{name}"] = f"""
            {narrow}
            const narrow all = __builtin_convertvector(vi_clamp(x, {limits}), narrow);
            memcpy(p, &all, sizeof all);
            """
    return rows


# Floats from 2^23 up are whole, so adding that much rounds.
_ROUNDING = {
    "v_round": """
        const vf size = v_abs(x), whole = v_select(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size);
        return (vf)((vi)whole | ((vi)x & INT32_MIN));
        """,
    "v_floor": "const vf whole = v_round(x);\nreturn v_select(whole > x, whole - 1.0f, whole);",
    "v_ceil": "-v_floor(-x)",
    "v_trunc": "(vf)((vi)v_floor(v_abs(x)) | ((vi)x & INT32_MIN))",
    "v_nearest": "__builtin_convertvector(v_round(x), vi)",
}

_HALVES = {
    "v_load_float16": """
        const vi half = v_load_int16((const void *)p), size = half & 0x7fff;
        const vi normal = (size << 13) + 0x38000000 + ((size >= 0x7c00) & 0x38000000);
        const vi subnormal = (vi)(v_to_float(size) * 0x1p-24f);
        return (vf)(vi_select(size < 0x400, subnormal, normal) | (half & INT32_MIN));
        """,
    # The last place of a float32 from 0.5 up is that of a subnormal float16.
    "v_store_float16": """
        const vi size = (vi)v_abs(x), subnormal = (vi)(v_abs(x) + 0.5f) - 0x3f000000;
        const vi normal = vi_min((size - 0x37fff001 + (size >> 13 & 1)) >> 13, vi_splat(0x7c00));
        const vi half = vi_select(size < 0x38800000, subnormal, normal | ((x != x) & 0x200));
        v_store_int16((void *)p, half | ((vi)x >> 31 & ~0x7fff));
        """,
}
