"""Helium's gathers, scatters and products with a scalar, which compilers do not find themselves."""

from tinsmith.kernels.isa.strided import strided_vectors

_OFFSETS = """
    typedef int32_t offsets __attribute__((vector_size(16)));
    const offsets at = {0, stride, 2 * stride, 3 * stride};"""

STRIDED = strided_vectors(
    4,
    gather=f"""{_OFFSETS}
    fv x;
    __asm__ volatile(
        "vldrw.u32 %q0, [%1, %q2, uxtw #2]" : "=&w"(x) : "r"(p), "w"(at) : "memory");
    return x;""",
    scatter=f"""{_OFFSETS}
    __asm__ volatile("vstrw.32 %q0, [%1, %q2, uxtw #2]" : : "w"(x), "r"(p), "w"(at) : "memory");""",
    times="""
    __asm__("vmul.f32 %q0, %q1, %2" : "=w"(x) : "w"(x), "r"(factor));
    return x;""",
    add_times="""
    __asm__("vfma.f32 %q0, %q1, %2" : "+w"(sum) : "w"(x), "r"(factor));
    return sum;""",
    add_product="""
    __asm__("vfma.f32 %q0, %q1, %q2" : "+w"(sum) : "w"(x), "w"(y));
    return sum;""",
)
