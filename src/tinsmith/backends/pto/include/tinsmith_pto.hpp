// Shorthands that Tinsmith's kernels use, over the pto-isa headers.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include <pto/pto-inst.hpp>

namespace tinsmith {

using namespace pto;

// A tile has a fixed capacity, and takes its valid rows and columns when it is made.
template <typename T, int Rows, int Columns>
using VectorTile = Tile<TileType::Vec, T, Rows, Columns, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
template <typename T, int Rows, int Columns>
using MatrixTile =
    Tile<TileType::Mat, T, Rows, Columns, BLayout::ColMajor, DYNAMIC, DYNAMIC, SLayout::RowMajor>;
template <typename T, int Rows, int Columns>
using TransposedTile =
    Tile<TileType::Mat, T, Rows, Columns, BLayout::RowMajor, DYNAMIC, DYNAMIC, SLayout::ColMajor>;
template <typename T, int Rows, int Columns>
using LeftTile = TileLeft<T, Rows, Columns, DYNAMIC, DYNAMIC>;
template <typename T, int Rows, int Columns>
using RightTile = TileRight<T, Rows, Columns, DYNAMIC, DYNAMIC>;
template <typename T, int Rows, int Columns>
using AccumulatorTile = TileAcc<T, Rows, Columns, DYNAMIC, DYNAMIC>;

using Extents = Shape<1, 1, 1, DYNAMIC, DYNAMIC>;
using RowPitch = Stride<1, 1, 1, DYNAMIC, 1>;
using ColumnPitch = Stride<1, 1, 1, 1, DYNAMIC>;

template <typename TileT, typename T>
AICORE inline void load(TileT &tile, __gm__ T *first, int64_t pitch) {
    Extents extents(tile.GetValidRow(), tile.GetValidCol());
    GlobalTensor<T, Extents, RowPitch> window(first, extents, RowPitch(pitch));
    TLOAD(tile, window);
}

template <typename TileT, typename T>
AICORE inline void load_transposed(TileT &tile, __gm__ T *first, int64_t pitch) {
    Extents extents(tile.GetValidRow(), tile.GetValidCol());
    GlobalTensor<T, Extents, ColumnPitch, Layout::DN> window(first, extents, ColumnPitch(pitch));
    TLOAD(tile, window);
}

template <typename TileT, typename T>
AICORE inline void store(TileT &tile, __gm__ T *first, int64_t pitch) {
    Extents extents(tile.GetValidRow(), tile.GetValidCol());
    GlobalTensor<T, Extents, RowPitch> window(first, extents, RowPitch(pitch));
    TSTORE(window, tile);
}

// A kernel cannot stop on an index out of range, so that reads the last row.
template <typename TileT, typename Indices, typename T>
AICORE inline void gather(TileT &tile, Indices &indices, __gm__ T *first, int64_t pitch,
                          int64_t entries) {
    Extents extents(entries, tile.GetValidCol());
    GlobalTensor<T, Extents, RowPitch> table(first, extents, RowPitch(pitch));
    MGATHER<Coalesce::Row, GatherOOB::Clamp>(tile, table, indices);
}

// TSEL takes its mask in whole bytes, so a ragged row is widened into the tile's padding.
template <typename TileT, typename Mask, typename Scratch>
AICORE inline void choose(TileT &result, Mask &mask, TileT &a, TileT &b, Scratch &scratch) {
    const int columns = result.GetValidCol();
    result.SetValidCol(8 * mask.GetValidCol());
    TSEL(result, mask, a, b, scratch);
    result.SetValidCol(columns);
}

template <typename Sum, typename Left, typename Right>
AICORE inline void add_product(Sum &sum, Left &left, Right &right, bool &started) {
    if (started) {
        TMATMUL_ACC(sum, sum, left, right);
    } else {
        TMATMUL(sum, left, right);
    }
    started = true;
}

AICORE inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace tinsmith

// The pipe `to` goes on once all that was issued to `from` has finished.
#define TINSMITH_WAIT(from, to)          \
    do {                                 \
        set_flag(from, to, EVENT_ID0);   \
        wait_flag(from, to, EVENT_ID0);  \
    } while (false)
