"""What AVX2 and AVX-512 spell alike: rows that differ only in width, and the check of the CPU."""

from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function

# In CPUID's leaf 1: FMA, the system's support for XSAVE, AVX and F16C.
_BASIC_FEATURES = 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29


def cpu_check(in_ebx: int, in_ecx: int, registers: int) -> Helper:
    """Returns the helper that defines `CPU_IS_SUPPORTED`, which each run reads first.

    The arguments are the bits that must be set in CPUID's leaf 7, and in the mask of the registers
    that the system saves.
    """
    check = f"""\
#ifndef CPU_IS_SUPPORTED /* Define this as 1 to do without the check. */
#include <cpuid.h>

/* The answer is kept, as CPUID takes microseconds in a virtual machine. */
static bool ask_cpuid(void) {{
    static int is_supported;
    unsigned a, b, c, d;
    if (__atomic_load_n(&is_supported, __ATOMIC_RELAXED)) return true;
    if (!__get_cpuid(1, &a, &b, &c, &d) || ~c & {_BASIC_FEATURES:#x}u) return false;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return false;
    if (~b & {in_ebx:#x}u || ~c & {in_ecx:#x}u) return false;
#ifndef __APPLE__ /* It saves the widest registers only once a thread has used them. */
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if (~a & {registers:#x}u) return false;
#endif
    __atomic_store_n(&is_supported, 1, __ATOMIC_RELAXED);
    return true;
}}
#define CPU_IS_SUPPORTED ask_cpuid()
#endif"""
    return Helper("ask_cpuid", check)


def held(constraint: str) -> Helper:
    """Returns `v_held`, which hides where a vector came from.

    GCC would fold its load into each instruction that uses it, and loads are slower than those.
    """
    return function("vf v_held(vf x)", f'__asm__("" : "+{constraint}"(x));\nreturn x;')


EXTENSION_CHECK = Helper(
    "CPU_HAS_EXTENSION",
    """\
/* This is 1 with VBMI, and 2 with BF16 too. Define it as 0, 1 or 2 to build only one form. */
#ifndef CPU_HAS_EXTENSION
#include <cpuid.h>

static int ask_for_extension(void) {
    static int answer;
    unsigned a, b, c, d;
    if (!__atomic_load_n(&answer, __ATOMIC_RELAXED)) {
        const bool vbmi = __get_cpuid_count(7, 0, &a, &b, &c, &d) && c & 0x2u;
        const bool bf16 = vbmi && a && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 0x20u;
        __atomic_store_n(&answer, 1 + vbmi + bf16, __ATOMIC_RELAXED);
    }
    return __atomic_load_n(&answer, __ATOMIC_RELAXED) - 1;
}
#define CPU_HAS_EXTENSION ask_for_extension()
#endif""",
)


def scale(bits: int) -> str:
    """Returns the row `v_scale`, which multiplies the even lanes and then the odd ones."""
    return f"""
        const vl odd_x = (vl)x >> 32, odd_multiplier = (vl)multiplier >> 32;
        const vl even = (vl)_mm{bits}_mul_epi32((__m{bits}i)x, (__m{bits}i)multiplier);
        const vl odd = (vl)_mm{bits}_mul_epi32((__m{bits}i)odd_x, (__m{bits}i)odd_multiplier);
        return v_shift_products(even, odd, shift);
        """


def multiply_high(bits: int) -> str:
    """Returns the row `v_multiply_high`."""
    return f"""
        const vl even = (vl)_mm{bits}_mul_epi32((__m{bits}i)x, (__m{bits}i)y);
        const vl odd_x = (vl)x >> 32, odd_y = (vl)y >> 32;
        const vl odd = (vl)_mm{bits}_mul_epi32((__m{bits}i)odd_x, (__m{bits}i)odd_y);
        return (vi)(even >> 32 | (odd & 0xffffffff00000000u));
        """


def pack(bits: int) -> str:
    """Returns the row `v_pack`. Each 128 bits are packed alone, so a permute follows."""
    blocks, vector = bits // 128, f"__m{bits}i"
    order = ", ".join(str(4 * block + source) for source in range(4) for block in range(blocks))
    operands = f"({vector})order, bytes" if bits == 512 else f"bytes, ({vector})order"
    return f"""
        const {vector} first = _mm{bits}_packs_epi32(({vector})a, ({vector})b);
        const {vector} second = _mm{bits}_packs_epi32(({vector})c, ({vector})d);
        const {vector} bytes = _mm{bits}_packs_epi16(first, second);
        const vi order = {{{order}}};
        return (vi)_mm{bits}_{"permutexvar" if bits == 512 else "permutevar8x32"}_epi32({operands});
        """
