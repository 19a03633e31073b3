// Every name that Tinsmith's kernels take from the Linx TileOP API. They are spelled as in
// PTO-ISA/SuperNPUBench at 4fadccb. To follow another release, change only this file.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include <common/pto_tileop.hpp>

// Tiles are registers, so a function that takes one must not be called.
#define TINSMITH_INLINE inline __attribute__((always_inline))

namespace tinsmith {

using namespace pto;

using half = __half;

// A tile stores R x C elements, of which the first VR x VC are valid.
template <typename T, int R, int C, int VR, int VC>
using VectorTile = Tile<Location::Vec, T, R, C, BLayout::RowMajor, VR, VC>;
template <typename T, int R, int C, int VR, int VC>
using LeftTile = TileLeft<T, R, C, VR, VC>;
template <typename T, int R, int C, int VR, int VC>
using RightTile = TileRight<T, R, C, VR, VC>;
template <typename T, int R, int C, int VR, int VC>
using AccumulatorTile = VectorTile<T, R, C, VR, VC>;

// Makes linx::NAME call the API's NAME. If a release spells one otherwise, define it by hand.
#define TINSMITH_AS_IS(NAME)                                                                    \
    template <typename... A> TINSMITH_INLINE void api_##NAME(A &...a) { NAME(a...); }           \
    namespace linx {                                                                            \
    template <typename... A> TINSMITH_INLINE void NAME(A &&...a) { tinsmith::api_##NAME(a...); } \
    }

// (result, a, b), and (result, a, number)
TINSMITH_AS_IS(TADD) TINSMITH_AS_IS(TADDS)
TINSMITH_AS_IS(TSUB) TINSMITH_AS_IS(TSUBS)
TINSMITH_AS_IS(TMUL) TINSMITH_AS_IS(TMULS)
TINSMITH_AS_IS(TDIV) TINSMITH_AS_IS(TDIVS)
TINSMITH_AS_IS(TMAX) TINSMITH_AS_IS(TMAXS)
TINSMITH_AS_IS(TMIN) TINSMITH_AS_IS(TMINS)
// (result, a, one column), and (result, a, one row)
TINSMITH_AS_IS(TROWEXPANDADD) TINSMITH_AS_IS(TCOLEXPANDADD)
TINSMITH_AS_IS(TROWEXPANDSUB) TINSMITH_AS_IS(TCOLEXPANDSUB)
TINSMITH_AS_IS(TROWEXPANDMUL) TINSMITH_AS_IS(TCOLEXPANDMUL)
// (result, one column), (result, one row), (result, number), and (one row, its first integer)
TINSMITH_AS_IS(TROWEXPAND) TINSMITH_AS_IS(TCOLEXPAND) TINSMITH_AS_IS(TEXPANDS) TINSMITH_AS_IS(TCI)
// (one column, a), and (one row, a)
TINSMITH_AS_IS(TROWSUM) TINSMITH_AS_IS(TCOLSUM)
TINSMITH_AS_IS(TROWMAX) TINSMITH_AS_IS(TCOLMAX)
// (result, a). TCVT changes the dtype or the place. To float16 it must round to the nearest.
TINSMITH_AS_IS(TEXP) TINSMITH_AS_IS(TLOG) TINSMITH_AS_IS(TSQRT) TINSMITH_AS_IS(TRSQRT)
TINSMITH_AS_IS(TMOV) TINSMITH_AS_IS(TCVT) TINSMITH_AS_IS(TTRANS)
// (mask, a, b) tests for equality. The mask has the type of a and b.
TINSMITH_AS_IS(TCMP)

template <int Pitch, typename TileT, typename T>
TINSMITH_INLINE void load(TileT &tile, T *first) {
    global_tensor<T, RowMajor<TileT::ValidRow, Pitch>> window(first);
    TLOAD(tile, window);
}

template <int Pitch, typename TileT, typename T>
TINSMITH_INLINE void load_transposed(TileT &tile, T *first) {
    global_tensor<T, ColMajor<Pitch, TileT::ValidCol>> window(first);
    TLOAD(tile, window);
}

template <int Pitch, typename TileT, typename T>
TINSMITH_INLINE void store(TileT &tile, T *first) {
    global_tensor<T, RowMajor<TileT::ValidRow, Pitch>> window(first);
    TSTORE(window, tile);
}

// TSEL keeps its result where the mask is false. The result is never one of the operands.
template <typename TileT>
TINSMITH_INLINE void choose(TileT &result, TileT &mask, TileT &a, TileT &b) {
    TMOV(result, b);
    TSEL(result, mask, a);
}

template <typename Sum, typename Left, typename Right>
TINSMITH_INLINE void add_product(Sum &sum, Left &left, Right &right, bool &started) {
    if (started) {
        TMATMUL_ACC(sum, sum, left, right);
    } else {
        TMATMUL(sum, left, right);
    }
    started = true;
}

}  // namespace tinsmith
