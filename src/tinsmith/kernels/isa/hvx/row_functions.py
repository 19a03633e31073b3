"""HVX's loads and stores of short runs, its requantization, and its functions on rows of codes.

Multiplying a vector of 64 halves gives a pair of vectors: the even halves' words and the odd ones'.
"""

from tinsmith.kernels.isa.plain.row_functions import COMBINE_PARAMETERS, SUM_PARAMETERS
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function

_TYPE = """\
#if __HVX_LENGTH__ + 0 != 128 || __HVX_ARCH__ + 0 < 66
#error "This model needs HVX. Use -mv66 -mhvx -mhvx-length=128b, or a later version."
#endif
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>
typedef HVX_Vector hvx;"""


def _over_bytes(count: str, body: str) -> str:
    """Returns a loop over whole vectors and then the rest, in which `n` bytes start at `i`.

    Do not join the two: Clang 22 then makes a hardware loop that loses the last turn.
    """
    lines = "".join(f"    {line.strip()}\n" for line in body.strip().splitlines())
    return (
        f"int i = 0;\nfor (; i + 128 <= {count}; i += 128) {{\n    const int n = 128;\n{lines}}}\n"
        f"if (i < {count}) {{\n    const int n = {count} - i;\n{lines}}}"
    )


def _combining(name: str, words: str) -> list[Helper]:
    """Returns a function of two rows of codes. `words` makes `even` and `odd` of halves of each."""
    clamp = "return hvx_clamp(Q6_Vh_vsat_VwVw(odd, even), terms[5], terms[6]);"
    loop = f"""
        const HVX_VectorPair u = Q6_Wh_vunpack_Vb(hvx_load(a + i, n));
        const HVX_VectorPair v = Q6_Wh_vunpack_Vb(hvx_load(b + i, n));
        const hvx low = hvx_{name}(Q6_V_lo_W(u), Q6_V_lo_W(v), own);
        const hvx high = hvx_{name}(Q6_V_hi_W(u), Q6_V_hi_W(v), own);
        hvx_store(y + i, Q6_Vb_vpacke_VhVh(high, low), n);"""
    copy = "int32_t own[7];\nfor (int i = 0; i < 7; ++i) own[i] = terms[i];\n"
    signature = f"void {name}_codes({', '.join(COMBINE_PARAMETERS)})"
    return [
        function(f"hvx hvx_{name}(hvx a, hvx b, const int32_t *terms)", f"{words}{clamp}"),
        function(signature, copy + _over_bytes("own[0]", loop), inline=False),
    ]


ROW_FUNCTIONS = (
    Helper("hvx", _TYPE),
    # Where Clang sees `a < b ? b : a`, it takes Hexagon's maximum, which drops NaN.
    function(
        "int hide_condition(int condition)", '__asm__("" : "+r"(condition));\nreturn condition;'
    ),
    Helper("SELECT_FLOAT", "#define SELECT_FLOAT(c, a, b) (hide_condition(c) ? (a) : (b))"),
    # Buffers are whole aligned vectors, and these two touch only those that hold a wanted byte.
    function(
        "hvx hvx_load(const void *p, int n)",
        """
        if (__builtin_constant_p(n) && n == 128) return *(const HVX_UVector *)p;
        const uintptr_t at = (uintptr_t)p;
        const hvx *first = (const hvx *)(at & -128), *last = (const hvx *)((at + n - 1) & -128);
        return Q6_V_valign_VVR(*last, *first, at);
        """,
    ),
    function(
        "void hvx_store(void *p, hvx x, int n)",
        """
        const uintptr_t at = (uintptr_t)p;
        if (__builtin_constant_p(n) && n == 128) {
            *(HVX_UVector *)p = x;
            return;
        }
        const hvx turned = Q6_V_vlalign_VVR(x, x, at);
        const HVX_VectorPred before = Q6_Q_vsetq_R(at), within = Q6_Q_vsetq2_R(at + n);
        hvx *first = (hvx *)(at & -128);
        if (at % 128 + n > 128) {
            Q6_vmem_QnRIV(before, first, turned);
            Q6_vmem_QRIV(within, first + 1, turned);
        } else Q6_vmem_QRIV(Q6_Q_and_QQn(within, before), first, turned);
        """,
    ),
    function(
        "hvx hvx_clamp(hvx x, int low, int high)",
        "Q6_Vh_vmin_VhVh(Q6_Vh_vmax_VhVh(x, Q6_Vh_vsplat_R(low)), Q6_Vh_vsplat_R(high))",
    ),
    # It rounds x * multiplier >> (32 + shift) once: all but the last step truncate.
    function(
        "hvx hvx_scale(hvx x, hvx multiplier, hvx shift, int zero_point)",
        """
        const hvx low = Q6_Vw_vmpye_VwVuh(x, multiplier);
        const hvx high = Q6_Vw_vmpyoacc_VwVwVh_s1_sat_shift(low, x, multiplier);
        const hvx rounded = Q6_Vw_vavg_VwVw_rnd(Q6_Vw_vasr_VwVw(high, shift), Q6_V_vzero());
        return Q6_Vw_vadd_VwVw(rounded, Q6_V_vsplat_R(zero_point));
        """,
    ),
    *_combining(
        "add",
        """
        const hvx for_a = Q6_V_vsplat_R(terms[1]), for_b = Q6_V_vsplat_R(terms[2]);
        const hvx offset = Q6_V_vsplat_R(terms[3]);
        hvx even = Q6_Vw_vmpyieacc_VwVwVh(Q6_Vw_vmpyieacc_VwVwVh(offset, for_a, a), for_b, b);
        hvx odd = Q6_Vw_vadd_VwVw(Q6_Vw_vmpyio_VwVh(for_a, a), Q6_Vw_vmpyio_VwVh(for_b, b));
        even = Q6_Vw_vasr_VwR(even, terms[4]);
        odd = Q6_Vw_vasr_VwR(Q6_Vw_vadd_VwVw(odd, offset), terms[4]);
        """,
    ),
    *_combining(
        "multiply",
        """
        const hvx multiplier = Q6_V_vsplat_R(2 * terms[3]), shift = Q6_V_vzero();
        const HVX_VectorPair products = Q6_Ww_vmpy_VhVh(
            Q6_Vh_vsub_VhVh(a, Q6_Vh_vsplat_R(terms[1])),
            Q6_Vh_vsub_VhVh(b, Q6_Vh_vsplat_R(terms[2])));
        const hvx even = hvx_scale(Q6_V_lo_W(products), multiplier, shift, terms[4]);
        const hvx odd = hvx_scale(Q6_V_hi_W(products), multiplier, shift, terms[4]);
        """,
    ),
    function(
        "void copy_bytes(int8_t *to, const int8_t *from, int count)",
        _over_bytes("count", "hvx_store(to + i, hvx_load(from + i, n), n);"),
    ),
    function(
        "void fill_bytes(int8_t *to, int value, int count)",
        _over_bytes("count", "hvx_store(to + i, Q6_Vb_vsplat_R(value), n);"),
    ),
    function(
        "void widen_codes(int16_t *to, const int8_t *from, int zero_point, int count)",
        _over_bytes(
            "2 * count",
            """
            const hvx halves = Q6_V_lo_W(Q6_Wh_vunpack_Vb(hvx_load(from + i / 2, n / 2)));
            hvx_store(to + i / 2, Q6_Vh_vsub_VhVh(halves, Q6_Vh_vsplat_R(zero_point)), n);""",
        ),
        inline=False,
    ),
    # One instruction looks up 32 entries, in a vector whose two halves are interleaved.
    function(
        "void look_up_codes(int8_t *y, const int8_t *x, const int8_t *table, int count)",
        "const hvx *t = (const hvx *)table;\n"
        "const hvx low = Q6_Vb_vshuff_Vb(t[0]), high = Q6_Vb_vshuff_Vb(t[1]);\n"
        + _over_bytes(
            "count",
            "const hvx codes = hvx_load(x + i, n);\nhvx found = Q6_V_vzero();\n"
            + "".join(
                f"found = Q6_Vb_vlut32or_VbVbVbR(found, codes, {half}, {part});\n"
                for part, half in enumerate(["low"] * 4 + ["high"] * 4)
            )
            + "hvx_store(y + i, found, n);",
        ),
        inline=False,
    ),
    function(
        f"void sum_columns({', '.join(SUM_PARAMETERS)}, int count)",
        """
        HVX_VectorPair sum = Q6_W_vcombine_VV(Q6_V_vzero(), Q6_V_vzero());
        for (int row = 0; row < rows; ++row) {
            const hvx halves = Q6_V_lo_W(Q6_Wh_vunpack_Vb(hvx_load(x + row * pitch, count)));
            sum = Q6_Ww_vmpyacc_WwVhVh(sum, halves, Q6_Vh_vsplat_R(1));
        }
        sum = Q6_W_vshuff_VVR(Q6_V_hi_W(sum), Q6_V_lo_W(sum), -4);
        hvx_store(sums, Q6_V_lo_W(sum), 4 * min_int32(count, 32));
        if (count > 32) hvx_store(sums + 32, Q6_V_hi_W(sum), 4 * (count - 32));
        """,
        inline=False,
    ),
)
