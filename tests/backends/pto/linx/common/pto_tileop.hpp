// Stands in for the Linx TileOP API: only what the dialect has, with its rules enforced.
// Where a device may do as it likes, this does the least convenient thing: a maximum drops NaN,
// a conversion to integers refuses what it would have to round, and a mask is no number.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#ifdef __aarch64__
using __half = __fp16;
#else
using __half = _Float16;
#endif

namespace pto {

enum class Location { Vec, Left, Right };
enum class BLayout { RowMajor };

inline void require(bool holds, const char *rule) {
    if (!holds) std::fprintf(stderr, "linx: %s\n", rule), std::exit(2);
}

template <typename T> double rounded(double x) {
    if (T(0.5) == 0) require(x == std::floor(x) && T(int64_t(x)) == x, "no such integer");
    return double(T(x));
}

// The templates below only check types, so that a test compiles quickly.
struct Values {
    int rows, columns;
    double (*round)(double);
    double *data = nullptr;
    bool is_mask = false;

    Values(int r, int c, double (*f)(double)) : rows(r), columns(c), round(f) {}
    Values(const Values &) = delete;
    ~Values() { std::free(data); }

    // A single row or column repeats.
    double at(int i, int j, bool as_mask = false) const {
        require(data, "a tile is read before it is written");
        require(is_mask == as_mask, "a mask and a number are confused");
        return data[i % rows * columns + j % columns];
    }
    template <typename F> void fill(F value) {
        double *fresh = static_cast<double *>(std::malloc(rows * columns * sizeof(double)));
        for (int n = 0; n < rows * columns; ++n) fresh[n] = round(value(n / columns, n % columns));
        std::free(data), data = fresh, is_mask = false;
    }
};

template <Location L, typename T, int R, int C, BLayout, int VR, int VC>
struct Tile : Values {
    static constexpr int bytes = R * C * sizeof(T), box = sizeof(T) == 1 ? 32 : 16;
    static_assert(0 < VR && VR <= R && 0 < VC && VC <= C, "valid extents are fixed, and inside");
    static_assert(512 <= bytes && bytes <= 8192 && !(bytes & (bytes - 1)), "a tile's size");
    static_assert(C * sizeof(T) % 32 == 0, "a row is a multiple of 32 bytes");
    static_assert(L == Location::Vec || (R % box == 0 && C % box == 0), "whole boxes");
    static constexpr int ValidRow = VR, ValidCol = VC;
    using DType = T;
    Tile() : Values(VR, VC, rounded<T>) {}
};

#define SHAPE typename T, int R, int C, int VR, int VC
template <SHAPE> using Vec = Tile<Location::Vec, T, R, C, BLayout::RowMajor, VR, VC>;
template <SHAPE> using TileLeft = Tile<Location::Left, T, R, C, BLayout::RowMajor, VR, VC>;
template <SHAPE> using TileRight = Tile<Location::Right, T, R, C, BLayout::RowMajor, VR, VC>;
#define WHOLE Vec<T, R, C, VR, VC> &
#define COLUMN Vec<T, R, Other, VR, 1> &
#define ROW Vec<T, Other, C, 1, VC> &
#define NUMBER typename Vec<T, R, C, VR, VC>::DType

template <int R, int C> struct RowMajor { static constexpr int rows = R, columns = C, down = C, across = 1; };
template <int R, int C> struct ColMajor { static constexpr int rows = R, columns = C, down = 1, across = R; };
template <typename T, typename Layout> struct global_tensor {
    T *first;
    explicit global_tensor(T *data) : first(data) {}
};

template <typename T> void read(Values &d, T *first, int down, int across) {
    d.fill([&](int i, int j) { return double(first[i * down + j * across]); });
}
template <Location L, SHAPE, typename Layout>
void TLOAD(Tile<L, T, R, C, BLayout::RowMajor, VR, VC> &d, global_tensor<T, Layout> &g) {
    static_assert(VR <= Layout::rows && VC <= Layout::columns, "a load stays inside its window");
    read(d, g.first, Layout::down, Layout::across);
}
template <SHAPE, int Rows, int Columns> void TSTORE(global_tensor<T, RowMajor<Rows, Columns>> &g, WHOLE a) {
    static_assert(VR <= Rows && VC <= Columns, "a store stays inside its window");
    for (int n = 0; n < VR * VC; ++n) g.first[n / VC * Columns + n % VC] = T(a.at(n / VC, n % VC));
}

using Binary = double (*)(double, double);
inline double add(double a, double b) { return a + b; }
inline double sub(double a, double b) { return a - b; }
inline double mul(double a, double b) { return a * b; }
inline double quotient(double a, double b) { return a / b; }
inline double equal(double a, double b) { return a == b; }
inline double same(double a) { return a; }
inline double inverse_root(double a) { return 1 / std::sqrt(a); }

inline void map(Values &d, Values &a, double (*f)(double)) { d.fill([&](int i, int j) { return f(a.at(i, j)); }); }
inline void map(Values &d, Values &a, Values &b, Binary f) { d.fill([&](int i, int j) { return f(a.at(i, j), b.at(i, j)); }); }
inline void map(Values &d, Values &a, double b, Binary f) { d.fill([&](int i, int j) { return f(a.at(i, j), b); }); }
inline void count(Values &d, double first, int step) { d.fill([&](int, int j) { return first + j * step; }); }
inline void transpose(Values &d, Values &a) { d.fill([&](int i, int j) { return a.at(j, i); }); }
inline void select(Values &d, Values &mask, Values &a) {
    d.fill([&](int i, int j) { return (mask.at(i, j, true) ? a : d).at(i, j); });
}
// It goes in order, and rounds each step to the tile's dtype.
inline void reduce(Values &d, Values &a, bool rows, Binary f) {
    d.fill([&](int i, int j) {
        double total = a.at(i, j);
        for (int n = 1; n < (rows ? a.columns : a.rows); ++n) total = d.round(f(total, rows ? a.at(i, n) : a.at(n, j)));
        return total;
    });
}
inline void multiply(Values &d, Values *start, Values &a, Values &b) {
    d.fill([&](int i, int j) {
        double total = start ? start->at(i, j) : 0;
        for (int n = 0; n < a.columns; ++n) total += a.at(i, n) * b.at(n, j);
        return total;
    });
}

#define COMPUTES static_assert(sizeof(T) > 1, "int8 is only moved, converted and multiplied")
#define UNARY(NAME, f) template <SHAPE> void T##NAME(WHOLE d, WHOLE a) { static_assert(T(0.5) != 0); map(d, a, f); }
#define BINARY(NAME, f) \
    template <SHAPE> void T##NAME(WHOLE d, WHOLE a, WHOLE b) { COMPUTES; map(d, a, b, f); } \
    template <SHAPE> void T##NAME##S(WHOLE d, WHOLE a, NUMBER b) { COMPUTES; map(d, a, double(b), f); }
#define EXPANDING(NAME, f) \
    template <SHAPE, int Other> void TROWEXPAND##NAME(WHOLE d, WHOLE a, COLUMN b) { COMPUTES; map(d, a, b, f); } \
    template <SHAPE, int Other> void TCOLEXPAND##NAME(WHOLE d, WHOLE a, ROW b) { COMPUTES; map(d, a, b, f); }
#define REDUCING(NAME, f) \
    template <SHAPE, int Other> void TROW##NAME(COLUMN d, WHOLE a) { COMPUTES; reduce(d, a, true, f); } \
    template <SHAPE, int Other> void TCOL##NAME(ROW d, WHOLE a) { COMPUTES; reduce(d, a, false, f); }

UNARY(EXP, std::exp) UNARY(LOG, std::log) UNARY(SQRT, std::sqrt) UNARY(RSQRT, inverse_root)
BINARY(ADD, add) BINARY(SUB, sub) BINARY(MUL, mul) BINARY(DIV, quotient)
BINARY(MAX, std::fmax) BINARY(MIN, std::fmin)
EXPANDING(ADD, add) EXPANDING(SUB, sub) EXPANDING(MUL, mul)
REDUCING(SUM, add) REDUCING(MAX, std::fmax)

template <SHAPE> void TMOV(WHOLE d, WHOLE a) { map(d, a, same); }
template <SHAPE> void TEXPANDS(WHOLE d, NUMBER a) { count(d, double(a), 0); }
template <SHAPE, int Other> void TROWEXPAND(WHOLE d, COLUMN a) { map(d, a, same); }
template <SHAPE, int Other> void TCOLEXPAND(WHOLE d, ROW a) { map(d, a, same); }
template <int R, int C, int VC> void TCI(Vec<int32_t, R, C, 1, VC> &d, int32_t first) { count(d, first, 1); }
template <SHAPE> void TTRANS(Vec<T, C, R, VC, VR> &d, WHOLE a) { transpose(d, a); }
template <SHAPE> void TCMP(WHOLE d, WHOLE a, WHOLE b) { COMPUTES; map(d, a, b, equal), d.is_mask = true; }
template <SHAPE> void TSEL(WHOLE d, WHOLE mask, WHOLE a) { select(d, mask, a); }
template <Location L, typename U, SHAPE>
void TCVT(Tile<L, U, R, C, BLayout::RowMajor, VR, VC> &d, WHOLE a) { map(d, a, same); }

#define PRODUCT SHAPE, typename U, int K, int VK
#define OPERANDS TileLeft<U, R, K, VR, VK> &a, TileRight<U, K, C, VK, VC> &b
template <PRODUCT> void TMATMUL(WHOLE d, OPERANDS) { static_assert(sizeof(T) == 4); multiply(d, nullptr, a, b); }
template <PRODUCT> void TMATMUL_ACC(WHOLE d, WHOLE start, OPERANDS) { multiply(d, &start, a, b); }

}  // namespace pto
