// A fused expression in which some inputs are transposed; a plain transpose is the simplest case.
// Memory bandwidth bounds it.
//
// A block takes a kTile x kTile tile of the last two axes. It reads transposed inputs down their
// columns into shared memory and takes them out along rows, so that every global access is
// coalesced. Shared rows are padded by one element against bank conflicts. kThreads and kTile come
// from the including source.
#include "operands.cuh"

constexpr int kRowsAtOnce = kThreads / kTile, kSteps = kTile / kRowsAtOnce;

template <typename T, Access kAccess>
using Staging = T[kAccess == kTransposed ? kTile : 1][kAccess == kTransposed ? kTile + 1 : 1];

struct Tile {
  Index batch, top, left, height, width;

  __device__ Tile(const Operands& operands, uint32 block) {
    const Index rows = operands.extents[kRank - 2].length;
    const Index columns = operands.extents[kRank - 1].length;
    const uint32 across = (columns + kTile - 1) / kTile, down = (rows + kTile - 1) / kTile;
    batch = block / across / down;
    top = Index(block / across % down) * kTile;
    left = Index(block % across) * kTile;
    height = rows - top;
    width = columns - left;
  }

  __device__ bool has(int row, int column) const { return row < height && column < width; }

  __device__ Index offset(const Operands& operands, int number, int row, int column) const {
    const int64* strides = operands.strides[number];
    Index at =
        (top + row) * Index(strides[kRank - 2]) + (left + column) * Index(strides[kRank - 1]);
    if constexpr (kRank > 2) at += offset_of<kRank - 2>(batch, operands.extents, strides);
    return at;
  }
};

#define APE_DECLARE(number, T, access)           \
  __shared__ Staging<T, access> staging##number; \
  T values##number[kSteps];
#define APE_LOAD(number, T, access)                                                            \
  if (const int row = access == kTransposed ? x : y, column = access == kTransposed ? y : x;   \
      tile.has(row, column)) {                                                                 \
    values##number[step] =                                                                     \
        element<T, access>(operands.data[number], tile.offset(operands, number, row, column)); \
  }
#define APE_STAGE(number, T, access) \
  if (access == kTransposed && tile.has(x, y)) staging##number[x][y] = values##number[step];
#define APE_UNSTAGE(number, T, access) \
  if (access == kTransposed) values##number[step] = staging##number[y][x];
#define APE_REFER(number, T, access) \
  T& result##number = static_cast<T*>(operands.data[number])[tile.offset(operands, number, y, x)];
#define APE_IN(number) values##number[step]
#define APE_OUT(number) result##number

extern "C" __global__ void __launch_bounds__(kThreads)
    tiled(const __grid_constant__ Operands operands) {
  const Tile tile(operands, blockIdx.x);
  const int x = threadIdx.x % kTile, first_y = threadIdx.x / kTile;
  APE_INPUTS(APE_DECLARE)
#pragma unroll
  for (int step = 0, y = first_y; step < kSteps; ++step, y += kRowsAtOnce) {
    APE_INPUTS(APE_LOAD)
  }
#pragma unroll
  for (int step = 0, y = first_y; step < kSteps; ++step, y += kRowsAtOnce) {
    APE_INPUTS(APE_STAGE)
  }
  __syncthreads();
#pragma unroll
  for (int step = 0, y = first_y; step < kSteps; ++step, y += kRowsAtOnce) {
    if (tile.has(y, x)) {
      APE_INPUTS(APE_UNSTAGE)
      APE_OUTPUTS(APE_REFER)
      APE_EXPRESSION
    }
  }
}
