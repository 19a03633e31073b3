"""The functions on rows that Helium does better than plain C."""

from collections.abc import Sequence

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.plain.row_functions import COMBINE_PARAMETERS, SUM_PARAMETERS
from tinsmith.kernels.isa.thumb import Assembly
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function


def _byte_loop(signature: str, body: Sequence[str], pointers: str, inputs: str = "") -> Helper:
    """Returns a function that runs `body` over `count` bytes, with the last vector predicated."""
    lines = ["wlstp.8 lr, %[count], 2f", "1:", *body, "letp lr, 1b", "2:"]
    text = "\n".join(f'    "{line}\\n"' for line in lines)
    advanced = ", ".join(f'[{name}] "+r"({name})' for name in pointers.split())
    read = ", ".join(f'[{name}] "r"({name})' for name in ("count", *inputs.split()))
    clobbers = '"lr", "q0", "q1", "cc", "memory"'
    return function(
        signature, f"__asm__ volatile(\n{text}\n    : {advanced} : {read} : {clobbers});"
    )


def _combine(name: str, *arithmetic: str) -> Helper:
    """Returns a routine that combines two rows of codes, and clamps the results.

    `arithmetic` leaves in q0 a function of q0 and q1, and of the four terms in r4 to r7. It also
    finds minus the last term in r8.
    """
    a = Assembly()
    a("push {r4-r8, lr}", "ldm r3, {r3-r8, r12}", "vdup.32 q2, r8", "vdup.32 q3, r12")
    a("rsb r8, r7, #0", "dlstp.32 lr, r3")
    with a.loop("letp lr,"):
        a("vldrb.s32 q0, [r1], #4", "vldrb.s32 q1, [r2], #4", *arithmetic)
        a("vmax.s32 q0, q0, q2", "vmin.s32 q0, q0, q3", "vstrb.32 q0, [r0], #4")
    a("pop {r4-r8, pc}")
    return a.routine(name, COMBINE_PARAMETERS, "Two rows of codes, four at a time.")


def _widen_codes() -> Helper:
    a = Assembly()
    a("push {lr}", "dlstp.16 lr, r3")
    with a.loop("letp lr,"):
        a("vldrb.s16 q0, [r1], #8", "vsub.i16 q0, q0, r2", "vstrh.16 q0, [r0], #16")
    a("pop {pc}")
    parameters = ("int16_t *to", "const int8_t *from", "int zero_point", "int count")
    return a.routine("widen_codes", parameters, "There must be a code at least.")


def _convert_floats(name: str, to: Element, source: Element) -> Helper:
    """Returns a routine that converts a row from float16 to float32, or back."""
    is_widening = to is Element.FLOAT32
    a = Assembly()
    a("push {lr}", "dlstp.32 lr, r2")
    with a.loop("letp lr,"):
        a("vldrh.u32 q0, [r1], #8" if is_widening else "vldrw.32 q0, [r1], #16")
        a.convert_halves(to, "q0", "q0")
        a("vstrw.32 q0, [r0], #16" if is_widening else "vstrh.32 q0, [r0], #8")
    a("pop {pc}")
    parameters = (f"{to.stored} *to", f"const {source.stored} *from", "int count")
    return a.routine(name, parameters, "There must be an element at least.")


def _sum_four_columns() -> Helper:
    a = Assembly()
    a("push {lr}", "vmov.i32 q0, #0", "dls lr, r2")
    with a.loop("le lr,"):
        a("vldrb.s32 q1, [r1]", "add r1, r3", "vadd.i32 q0, q0, q1")
    a("vstrw.32 q0, [r0]", "pop {pc}")
    return a.routine("sum_four_columns", SUM_PARAMETERS, "There must be a row at least.")


ROW_FUNCTIONS = (
    _byte_loop(
        "void copy_bytes(int8_t *to, const int8_t *from, int count)",
        ["vldrb.8 q0, [%[from]], #16", "vstrb.8 q0, [%[to]], #16"],
        "to from",
    ),
    _byte_loop(
        "void fill_bytes(int8_t *to, int value, int count)",
        ["vdup.8 q0, %[value]", "vstrb.8 q0, [%[to]], #16"],
        "to",
        "value",
    ),
    _byte_loop(
        "void look_up_codes(int8_t *y, const int8_t *x, const int8_t *table, int count)",
        ["vldrb.8 q0, [%[x]], #16", "vldrb.u8 q1, [%[table], q0]", "vstrb.8 q1, [%[y]], #16"],
        "y x",
        "table",
    ),
    _combine(
        "add_codes",
        *("vmul.i32 q0, q0, r4", "vmla.s32 q0, q1, r5"),
        *("vadd.i32 q0, q0, r6", "vshl.s32 q0, r8"),
    ),
    _combine(
        "multiply_codes",
        *("vsub.i32 q0, q0, r4", "vsub.i32 q1, q1, r5", "vmul.i32 q0, q0, q1"),
        *("vqrdmulh.s32 q0, q0, r6", "vadd.i32 q0, q0, r7"),
    ),
    _sum_four_columns(),
    _widen_codes(),
    _convert_floats("widen_halves", Element.FLOAT32, Element.FLOAT16),
    _convert_floats("narrow_to_halves", Element.FLOAT16, Element.FLOAT32),
)
