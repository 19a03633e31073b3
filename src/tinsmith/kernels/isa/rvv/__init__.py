"""RISC-V V, in one build for vectors of any length.

Convolutions, linear layers and pools are routines, which ask the CPU how many channels a vector
holds. Everything else uses a vector unit of eight lanes, which any CPU with V has room for.
"""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.generic_rows import generic_rows
from tinsmith.kernels.isa.rvv import routines
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import A16W8, FLOAT32, INT8, Operation, compared
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator

# Vector types and the intrinsics' types of unknown length meet only in memory.
_VECTORS = VectorUnit(
    lanes=8,
    registers=16,
    header="riscv_vector.h",
    attribute='#define TUNED target("arch=+v")',
    byte_table=lambda entries: entries,
    rows={
        **generic_rows(8),
        "v_sqrt": """
            float all[8];
            v_store_float32(all, x);
            __riscv_vse32(all, __riscv_vfsqrt(__riscv_vle32_v_f32m2(all, 8), 8), 8);
            return v_load_float32(all);
            """,
        "v_nearest": """
            float reals[8];
            int32_t all[8];
            v_store_float32(reals, x);
            __riscv_vse32(all, __riscv_vfcvt_x(__riscv_vle32_v_f32m2(reals, 8), 8), 8);
            return v_load_raw(all);
            """,
        "v_lookup": """
            int32_t all[8];
            v_store_raw(all, (vi)((vu)index << 2));
            const vint64m4_t at = __riscv_vsext_vf2(__riscv_vle32_v_i32m2(all, 8), 8);
            const vuint64m4_t offsets = __riscv_vreinterpret_u64m4(at);
            __riscv_vse32(all, __riscv_vluxei64(table, offsets, 8), 8);
            return v_load_raw(all);
            """,
        "v_lookup_bytes": """
            uint8_t all[32];
            v_store_raw(all, bytes);
            const vuint8m2_t at = __riscv_vle8_v_u8m2(all, 32);
            __riscv_vse8((int8_t *)all, __riscv_vluxei8(table, at, 32), 32);
            return v_load_raw(all);
            """,
    },
)

_CPU_CHECK = Helper(
    "ask_cpuid",
    """\
#ifndef CPU_IS_SUPPORTED /* Define this as 1 to do without the check. */
#if defined __linux__ && !defined __riscv_v
#include <sys/auxv.h>
#define CPU_IS_SUPPORTED (getauxval(AT_HWCAP) >> ('v' - 'a') & 1)
#else
#define CPU_IS_SUPPORTED 1
#endif
#endif""",
)

_MOVES = (
    function(
        "void copy_bytes(int8_t *to, const int8_t *from, int count)",
        """
        if (count <= 16) { /* One register of any CPU holds these. */
            const size_t n = count > 0 ? (size_t)count : 0;
            __riscv_vse8(to, __riscv_vle8_v_i8m1(from, n), n);
            return;
        }
        for (size_t left = (size_t)count, n; left; left -= n, from += n, to += n) {
            n = __riscv_vsetvl_e8m4(left);
            __riscv_vse8(to, __riscv_vle8_v_i8m4(from, n), n);
        }
        """,
    ),
    function(
        "void fill_bytes(int8_t *to, int byte, int count)",
        """
        for (size_t left = (size_t)count, n; left; left -= n, to += n) {
            n = __riscv_vsetvl_e8m4(left);
            __riscv_vse8(to, __riscv_vmv_v_x_i8m4((int8_t)byte, n), n);
        }
        """,
    ),
)

_PRODUCT, _DEPTHWISE = ProductGenerator(routines.product), WindowGenerator(routines.depthwise)

RVV = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (_PRODUCT,),
        (Operation.DENSE, A16W8): (_PRODUCT,),
        (Operation.DENSE, FLOAT32): (_PRODUCT,),
        (Operation.DEPTHWISE, INT8): (_DEPTHWISE,),
        (Operation.DEPTHWISE, FLOAT32): (_DEPTHWISE,),
        (Operation.SUM_POOL, INT8): (_DEPTHWISE,),
        (Operation.MAX_POOL, compared(Element.INT8)): (WindowGenerator(routines.maximum),),
    },
    _VECTORS,
    helpers=(_CPU_CHECK, *_MOVES),
)
