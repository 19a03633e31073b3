"""A step of an integer LSTM or GRU with Helium, four units at a time.

This is the formula of the `QuantizedCell` operator, with the contract of `mcu/cell.py`. Gates are
computed in q0, with q1 to q3 as temporaries, and q4 holds what waits for the next gate.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tinsmith.kernels.isa.thumb import Assembly
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.routine import CellTerms

_PARAMETERS = (
    *("int16_t *hidden", "int16_t *memory"),
    *("const int16_t *given", "const int16_t *fed", "const int32_t *terms"),
)


def _term(a: Assembly, register: str, name: str) -> None:
    a(f"ldr {register}, [r12, #{4 * CellTerms._fields.index(name)}]")


@contextmanager
def _over_units(a: Assembly) -> Iterator[None]:
    """Writes the routine around its body, which finds the terms at r12 and may use r4 and r11.

    r5 is the distance between gates, r6 and r7 are the shares' multipliers, r8 and r9 point to the
    table's entries for 0 and for the next knot, and r10 is one half as a gate.
    """
    a("push {r4-r11, lr}", "vpush {d8-d9}", "ldr r12, [sp, #52]")
    for register, name in (("r4", "width"), ("r6", "for_given"), ("r7", "for_fed")):
        _term(a, register, name)
    a.add("r8", "r12", 4 * len(CellTerms._fields) + 2 * 256)
    a("add r9, r8, #2", "lsl r5, r4, #1", "mov r10, #16384", "dlstp.32 lr, r4")
    with a.loop("letp lr,"):
        yield
        a("add r2, #8", "add r3, #8")
    a("vpop {d8-d9}", "pop {r4-r11, pc}")


def _load_share(a: Assembly, vector: str, pointer: str, gate: int) -> None:
    if gate:
        a(f"add r4, {pointer}, r5{', lsl #1' * (gate > 1)}", *["add r4, r5"] * (gate == 3))
    a(f"vldrh.s32 {vector}, [{'r4' if gate else pointer}]")


def _look_up(a: Assembly, shift: str, bits: int) -> None:
    """Rounds q0 by the term `shift`, saturates it, interpolates its tanh, and rounds off `bits`."""
    _term(a, "r11", shift)
    a("vrshl.s32 q0, r11", "vqshl.s32 q0, q0, #16", "vshr.s32 q1, q0, #23")
    a("vldrh.s32 q2, [r8, q1, uxtw #1]", "vshl.i32 q0, q0, #9")
    a("vldrh.s32 q3, [r9, q1, uxtw #1]", "vshr.u32 q0, q0, #25")
    a("vsub.i32 q3, q3, q2", "vmul.i32 q0, q0, q3", "vshl.i32 q2, q2, #7", "vadd.i32 q0, q0, q2")
    a(f"vrshr.s32 q0, q0, #{bits}")


def _sum(a: Assembly, gate: int, fed: str | None = None) -> None:
    _load_share(a, "q0", "r2", gate)
    if fed is None:
        _load_share(a, "q1", "r3", gate)
    a("vmul.i32 q0, q0, r6", f"vmla.s32 q0, {fed or 'q1'}, r7")


def _sigmoid_gate(a: Assembly, result: str, gate: int) -> None:
    _sum(a, gate)
    _look_up(a, "sigmoid_shift", 8)
    a(f"vadd.i32 {result}, q0, r10")


def _gated(a: Assembly, result: str, gate: str, x: str) -> None:
    a(f"vmul.i32 {result}, {gate}, {x}", f"vrshr.s32 {result}, {result}, #15")


def _lstm() -> Helper:
    a = Assembly()
    with _over_units(a):
        _sigmoid_gate(a, "q4", 0)
        _sum(a, 2)
        _look_up(a, "tanh_shift", 7)
        _gated(a, "q4", "q4", "q0")
        _sigmoid_gate(a, "q0", 1)
        _term(a, "r11", "memory_one")
        a("vldrh.s32 q1, [r1]", "vmul.i32 q0, q0, q1", "vmla.s32 q0, q4, r11")
        a("vqrshrnb.s32 q0, q0, #15", "vstrh.32 q0, [r1], #8", "vmovlb.s16 q0, q0")
        _term(a, "r11", "for_memory")
        a("vmul.i32 q0, q0, r11")
        _look_up(a, "memory_shift", 7)
        a("vmov q4, q0")
        _sigmoid_gate(a, "q0", 3)
        _gated(a, "q0", "q0", "q4")
        _term(a, "r11", "hidden_one")
        a("vmul.i32 q0, q0, r11", "vqrshrnb.s32 q0, q0, #15", "vstrh.32 q0, [r0], #8")
    return a.routine("lstm_cell", _PARAMETERS, "One step of an LSTM, four units at a time.")


def _gru() -> Helper:
    a = Assembly()
    with _over_units(a):
        _sigmoid_gate(a, "q4", 0)
        _load_share(a, "q1", "r3", 2)
        _gated(a, "q4", "q4", "q1")
        _sum(a, 2, fed="q4")
        _look_up(a, "tanh_shift", 7)
        _term(a, "r11", "hidden_one")
        _gated(a, "q4", "q0", "r11")
        _sigmoid_gate(a, "q0", 1)
        a("vldrh.s32 q1, [r0]", "vsub.i32 q1, q1, q4")
        _gated(a, "q0", "q0", "q1")
        a("vadd.i32 q0, q0, q4", "vqmovnb.s32 q0, q0", "vstrh.32 q0, [r0], #8")
    return a.routine("gru_cell", _PARAMETERS, "One step of a GRU, four units at a time.")


CELL_FUNCTIONS = (_lstm(), _gru())
