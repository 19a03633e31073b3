"""Describes the vector instructions of an instruction set, as rows of C.

Generated code holds floats in `vf` and integers of up to 32 bits in `vi`, which are the vector
types of GCC and Clang. A row is the body of one function that those types' operators cannot say.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tinsmith.kernels.microkernel import LaneStep
from tinsmith.kernels.view import Array

SIGNATURES = {
    "v_splat": "vf v_splat(float x)",
    "vi_splat": "vi vi_splat(int32_t x)",
    "v_fma": "vf v_fma(vf a, vf b, vf c)",
    # Of two floats, the result is NaN if `b` is, and either operand if only `a` is.
    "v_max": "vf v_max(vf a, vf b)",
    "v_min": "vf v_min(vf a, vf b)",
    "vi_max": "vi vi_max(vi a, vi b)",
    "vi_min": "vi vi_min(vi a, vi b)",
    "v_sqrt": "vf v_sqrt(vf x)",
    "v_floor": "vf v_floor(vf x)",
    "v_ceil": "vf v_ceil(vf x)",
    "v_trunc": "vf v_trunc(vf x)",
    "v_round": "vf v_round(vf x)",
    "v_nearest": "vi v_nearest(vf x)",
    "v_lookup": "vi v_lookup(const int32_t *table, vi index)",
    # Each byte picks one of 256 entries, which are laid out as `VectorUnit.byte_table` has them.
    "v_lookup_bytes": "vi v_lookup_bytes(const int8_t *table, vi bytes)",
    # The low 32 bits of (x * multiplier + (1 << (shift - 1))) >> shift.
    "v_scale": "vi v_scale(vi x, vi multiplier, vi shift)",
    # Loads widen each element to a lane, and stores saturate it.
    "v_load_float16": "vf v_load_float16(const uint16_t *p)",
    "v_store_float16": "void v_store_float16(uint16_t *p, vf x)",
    **{
        f"v_load_{name}": f"vi v_load_{name}(const {name}_t *p)"
        for name in ("int8", "uint8", "int16")
    },
    **{
        f"v_store_{name}": f"void v_store_{name}({name}_t *p, vi x)"
        for name in ("int8", "uint8", "int16")
    },
}
"""The rows that every table has."""

OPTIONAL_SIGNATURES = {
    # As v_fma, with the product never rounded. A unit whose v_fma may round twice has this.
    "v_fma_exact": "vf v_fma_exact(vf a, vf b, vf c)",
    # v_scale for a shift of 31, where one instruction does it. Otherwise it goes through floats.
    "v_scale_31": "vi v_scale_31(vi x, vi multiplier)",
    # (x * y) >> 32, where that and a shift are faster than v_scale.
    "v_multiply_high": "vi v_multiply_high(vi x, vi y)",
    # The lanes of four vectors in order, each saturated to int8.
    "v_pack": "vi v_pack(vi a, vi b, vi c, vi d)",
    # As v_pack, of the int16 in the low half of each lane.
    "v_pack_low_halves": "vi v_pack_low_halves(vi a, vi b, vi c, vi d)",
    # Each lane of `sum` gains the products of the two int16, or four bytes, in that lane.
    "v_dot_pairs": "vi v_dot_pairs(vi sum, vi a, vi b)",
    "v_dot_quads": "vi v_dot_quads(vi sum, vi activations, vi weights)",
    # As v_dot_quads of unsigned activations, but each two neighbouring products add up in int16.
    "v_dot_saturating": "vi v_dot_saturating(vi sum, vi activations, vi weights)",
    # Each int16 of `sum` gains the products of its two bytes. A unit with no v_dot_quads has this.
    "v_dot_halves": "vi v_dot_halves(vi sum, vi unsigned_bytes, vi bytes)",
    # Each lane holds its own element of each of the four rows.
    "v_load_quads": "vi v_load_quads(const void *a, const void *b, const void *c, const void *d)",
    # The low 8 bits of each lane pick an int16. Entries `i + 128` and `i` lie side by side.
    "v_lookup_halves": "vi v_lookup_halves(const int16_t *table, vi index)",
    # The low 7 bits of each int16 of `at` pick one of the 128 in the other four.
    "v_pick_word": "vi v_pick_word(vi a, vi b, vi c, vi d, vi at)",
    # This many 32-bit words, repeated across the lanes. A unit has all that are below its count.
    **{f"v_splat_raw_{words}": f"vi v_splat_raw_{words}(const void *p)" for words in (2, 4, 8)},
    # The other lanes are unused.
    "v_load_word": "vi v_load_word(const void *p)",
    "v_load_two_words": "vi v_load_two_words(const void *p)",
    "v_load_pairs": "vi v_load_pairs(const int8_t *p)",
    # Without these, the first `n` lanes go through the stack, where a wide load has to wait.
    "v_load_some_float32": "vf v_load_some_float32(const float *p, int n)",
    "v_load_some_float16": "vf v_load_some_float16(const uint16_t *p, int n)",
    **{
        f"v_load_some_{name}": f"vi v_load_some_{name}(const {name}_t *p, int n)"
        for name in ("int8", "int16", "int32")
    },
    "v_store_some_float32": "void v_store_some_float32(float *p, vf x, int n)",
    "v_store_some_int8": "void v_store_some_int8(int8_t *p, vi x, int n)",
}


@dataclass(frozen=True)
class Extension:
    name: str
    functions: tuple[str, ...]
    """The functions and macros that use its instructions."""


@dataclass(frozen=True)
class VectorUnit:
    lanes: int
    registers: int
    header: str
    attribute: str
    """C that defines `TUNED`, the function attribute that allows these instructions."""
    rows: Mapping[str, str]
    byte_table: Callable[[Array], Array]
    """Lays out the entries for bytes 0 to 127 and then -128 to -1."""
    float_spellings: Mapping[str, str] = field(default_factory=dict)
    """C for functions of the expression language, where the compiler's operators are slow."""
    float_steps: tuple[LaneStep, ...] = ()
    """Faster ways than `v_fma` for a register tile to multiply float32."""
    extensions: tuple[Extension, ...] = ()
    """Instructions that only some CPUs have, each set of which implies those before it. A kernel
    that uses any is given the variable `extension`, which counts the sets that the CPU has. The
    table must offer that count as the macro `CPU_HAS_EXTENSION`."""
