// A stand-in for the pto-isa headers. It computes nothing, and prints what each pipe touches.
#pragma once

#include <cstdio>

#define AICORE
#define __gm__
#define set_flag(from, to, event) std::printf("set " #from " " #to "\n")
#define wait_flag(from, to, event) std::printf("wait " #from " " #to "\n")
#define pipe_barrier(pipe) std::printf("barrier " #pipe "\n")

struct half {
    half(double) {}
    short bits;
};

namespace pto {

constexpr int DYNAMIC = -1;
enum class TileType { Vec, Mat, Left, Right, Acc };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox, RowMajor, ColMajor };
enum class Layout { ND, DN };
enum class RoundMode { CAST_RINT };
enum class SaturationMode { ON };
enum class CmpMode { EQ, NE, LT, LE };
enum class Coalesce { Row };
enum class GatherOOB { Clamp };

template <int...>
struct Shape {
    Shape(long, long) {}
};
template <int...>
struct Stride {
    Stride(long) {}
};
template <typename T, typename Extents, typename Pitch, Layout = Layout::ND>
struct GlobalTensor {
    GlobalTensor(T *, Extents, Pitch) {}
};

inline int tiles_made = 0;

struct Storage {
    TileType place;
    long bytes, itemsize, rows, columns, offset = -1;
    int number = tiles_made++;

    int GetValidRow() const { return rows; }
    int GetValidCol() const { return columns; }
    void SetValidCol(int valid) { columns = valid; }
};

template <TileType Place, typename T, int Rows, int Columns, BLayout = BLayout::RowMajor,
          int = DYNAMIC, int = DYNAMIC, SLayout = SLayout::NoneBox>
struct Tile : Storage {
    Tile(long rows, long columns)
        : Storage{Place, Rows * Columns * sizeof(T), sizeof(T), rows, columns} {}
};
template <typename T, int Rows, int Columns, int, int>
using TileLeft = Tile<TileType::Left, T, Rows, Columns>;
template <typename T, int Rows, int Columns, int, int>
using TileRight = Tile<TileType::Right, T, Rows, Columns>;
template <typename T, int Rows, int Columns, int, int>
using TileAcc = Tile<TileType::Acc, T, Rows, Columns>;

inline void TASSIGN(Storage &tile, long offset) { tile.offset = offset; }

template <typename Operand>
void note(const char *mode, const Operand &operand) {
    if constexpr (requires { operand.number; }) {
        std::printf(" %s,%d,%d,%ld,%ld", mode, operand.number, int(operand.place), operand.offset,
                    operand.offset + operand.bytes);
    }
}

template <typename Result, typename... Operands>
void issue(const char *pipe, const Storage *scratch, const Result &result, const Operands &...x) {
    std::printf("issue %s", pipe);
    (note("read", x), ...);
    if (scratch) note("scratch", *scratch);
    note("write", result);
    std::printf("\n");
}

#define ON(pipe, name)                 \
    template <typename... Operands>    \
    void name(const Operands &...x) {  \
        issue(pipe, nullptr, x...);    \
    }
#define VECTOR(name) ON("PIPE_V", name)
#define ARITHMETIC(name) \
    VECTOR(T##name) VECTOR(T##name##S) VECTOR(TROWEXPAND##name) VECTOR(TCOLEXPAND##name)
#define WITH_SCRATCH(name)                                                          \
    inline void name(const Storage &result, const Storage &x, const Storage &tmp) { \
        issue("PIPE_V", &tmp, result, x);                                           \
    }

ARITHMETIC(ADD) ARITHMETIC(SUB) ARITHMETIC(MUL) ARITHMETIC(DIV) ARITHMETIC(MAX) ARITHMETIC(MIN)
VECTOR(TNEG) VECTOR(TABS) VECTOR(TEXP) VECTOR(TLOG) VECTOR(TSQRT) VECTOR(TRSQRT) VECTOR(TCVT)
VECTOR(TCMP) VECTOR(TEXPANDS) VECTOR(TROWEXPAND) VECTOR(TCOLEXPAND)
VECTOR(TCOLSUM) VECTOR(TCOLMAX) VECTOR(TCOLMIN)
WITH_SCRATCH(TROWSUM) WITH_SCRATCH(TROWMAX) WITH_SCRATCH(TROWMIN) WITH_SCRATCH(TTRANS)
ON("PIPE_M", TMATMUL) ON("PIPE_M", TMATMUL_ACC)

inline void TSEL(Storage &result, Storage &mask, Storage &a, Storage &b, Storage &tmp) {
    issue("PIPE_V", &tmp, result, mask, a, b);
}

inline void TMOV(Storage &result, Storage &x) {
    const bool stages = x.place == TileType::Mat;
    issue(stages ? "PIPE_MTE1" : x.place == result.place ? "PIPE_V" : "PIPE_FIX", nullptr, result, x);
}

template <typename, typename, int>
void TCI(Storage &result, int) {
    issue("PIPE_S", nullptr, result);
}

inline void note_load(const Storage &tile) {
    std::printf("loaded %ld\n", tile.rows * tile.columns * tile.itemsize);
}

template <typename Window>
void TLOAD(Storage &tile, Window &) {
    issue("PIPE_MTE2", nullptr, tile);
    note_load(tile);
}

template <Coalesce, GatherOOB, typename Window>
void MGATHER(Storage &tile, Window &, Storage &indices) {
    issue("PIPE_V", nullptr, tile, indices);
    note_load(tile);
}

template <typename Window>
void TSTORE(Window &window, Storage &tile) {
    issue(tile.place == TileType::Acc ? "PIPE_FIX" : "PIPE_MTE3", nullptr, window, tile);
}

}  // namespace pto
