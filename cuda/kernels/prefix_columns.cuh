// Running totals down the middle axis of a dense (outer, length, inner) array. Memory bandwidth
// bounds it.
//
// threadIdx.x runs along the columns, in packs, so loads coalesce. Each threadIdx.y takes kRows
// rows of a tile, and the block walks down the tiles with the next one's loads in flight. If the
// columns are too few to fill the GPU, gridDim.y blocks each take a segment of them: one launch
// with kTotalsOnly sums the segments, and the last starts each from the running total of those
// before. The including source defines In, T, Out, kThreads, kWidth, kRows, APE_IDENTITY,
// APE_COMBINE(a, b).
#include "types.cuh"

using Totals = Pack<T, kWidth>;

struct Parameters {
  const In* in;
  Out* out;
  const T* carries;  // (outer, gridDim.y, inner), as `out` is if kTotalsOnly
  int64 columns, length, inner, segment_length;
};

template <typename U>
__device__ inline Totals combine(Totals a, Pack<U, kWidth> b) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) a.at[i] = T(APE_COMBINE(a.at[i], T(b.at[i])));
  return a;
}

template <typename U>
__device__ inline const Pack<U, kWidth>& pack_at(const U* address) {
  return *reinterpret_cast<const Pack<U, kWidth>*>(address);
}

__device__ inline void store(Out* address, Totals totals) {
  Pack<Out, kWidth> pack;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack.at[i] = Out(totals.at[i]);
  *reinterpret_cast<Pack<Out, kWidth>*>(address) = pack;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    prefix_columns(const __grid_constant__ Parameters p) {
  const int64 column = (int64(blockIdx.x) * blockDim.x + threadIdx.x) * kWidth;
  const int64 outer = kContiguous ? column : column / p.inner, within = column - outer * p.inner;
  const int64 top = outer * p.length * p.inner + within;
  const int64 segment = (outer * gridDim.y + blockIdx.y) * p.inner + within;
  const int64 begin = blockIdx.y * p.segment_length;
  const int64 end = begin + p.segment_length < p.length ? begin + p.segment_length : p.length;
  const int64 own_end = column < p.columns ? end : 0;
  const int y = threadIdx.y, thread = y * blockDim.x + threadIdx.x, tile_rows = blockDim.y * kRows;

  Totals nothing;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) nothing.at[i] = APE_IDENTITY;
  Totals carry = nothing;
  if (!kTotalsOnly && blockIdx.y > 0 && own_end) carry = pack_at(p.carries + segment - p.inner);

  Pack<In, kWidth> loaded[kRows];
  const auto load = [&](int64 row) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (row + r < own_end) loaded[r] = pack_at(p.in + top + (row + r) * p.inner);
    }
  };
  __shared__ Totals shared[kThreads];
  load(begin + y * kRows);
  for (int64 tile = begin; tile < end; tile += tile_rows) {
    const int64 row = tile + y * kRows;
    Totals items[kRows], through = nothing;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (row + r < own_end) through = combine(through, loaded[r]);
      items[r] = through;
    }
    load(row + tile_rows);

    Totals before = carry;
    if (blockDim.y > 1) {
      for (int by = 1;; by *= 2) {
        __syncthreads();
        shared[thread] = through;
        __syncthreads();
        if (by >= blockDim.y) break;
        if (y >= by) through = combine(shared[thread - by * blockDim.x], through);
      }
      if (y > 0) before = combine(carry, shared[thread - blockDim.x]);
      through = shared[kThreads - blockDim.x + threadIdx.x];
    }
    carry = combine(carry, through);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (kTotalsOnly || row + r >= own_end) break;
      store(p.out + top + (row + r) * p.inner, combine(before, items[r]));
    }
  }
  if (kTotalsOnly && y == 0 && own_end) store(p.out + segment, carry);
}
