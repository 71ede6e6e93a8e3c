// Softmax, or if kLog its logarithm, along contiguous rows. kLanes threads hold a row in their
// registers, kLoads packs each, so it is read once and written once; memory bandwidth bounds it.
// The including source also defines Stored, T, kThreads and kWidth.
#include "scalar.cuh"

struct Parameters {
  const Stored* in;
  Stored* out;
  int64 rows, length;
};

// Combines one value from each of a row's threads, and gives the result to them all.
template <typename Combine>
__device__ inline T across_the_row(T value, T* shared, Combine combine) {
#pragma unroll
  for (int flip = 1; flip < kLanes && flip < kWarp; flip *= 2) {
    value = combine(value, __shfl_xor_sync(~0u, value, flip));
  }
  if constexpr (kLanes > kWarp) {
    if (threadIdx.x % kWarp == 0) shared[threadIdx.x / kWarp] = value;
    __syncthreads();
    const T* row = shared + threadIdx.x / kLanes * (kLanes / kWarp);
    value = row[0];
#pragma unroll
    for (int warp = 1; warp < kLanes / kWarp; ++warp) value = combine(value, row[warp]);
  }
  return value;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    softmax(const __grid_constant__ Parameters p) {
  using Packed = Pack<Stored, kWidth>;
  const int64 row = int64(blockIdx.x) * (kThreads / kLanes) + threadIdx.x / kLanes;
  const int packs = row < p.rows ? p.length / kWidth : 0, lane = threadIdx.x % kLanes;
  __shared__ T maxima[kThreads / kWarp], sums[kThreads / kWarp];

  // NaN needs no care: fmax skips it, but it reaches the sum, and from there every result.
  Packed loaded[kLoads];
#pragma unroll
  for (int n = 0, at = lane; n < kLoads; ++n, at += kLanes) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) loaded[n].at[i] = Stored(-infinity<T>());
    if (at < packs) loaded[n] = reinterpret_cast<const Packed*>(p.in + row * p.length)[at];
  }
  T items[kLoads][kWidth], largest = -infinity<T>();
#pragma unroll
  for (int i = 0; i < kLoads * kWidth; ++i) {
    items[i / kWidth][i % kWidth] = T(loaded[i / kWidth].at[i % kWidth]);
    largest = fmax(largest, items[i / kWidth][i % kWidth]);
  }
  largest = across_the_row(largest, maxima, [](T a, T b) { return fmax(a, b); });

  T sum = 0;
#pragma unroll
  for (int i = 0; i < kLoads * kWidth; ++i) {
    T& item = items[i / kWidth][i % kWidth];
    const T power = exp(item - largest);
    item = kLog ? item - largest : power;
    sum += power;
  }
  sum = across_the_row(sum, sums, [](T a, T b) { return a + b; });

  const T correction = kLog ? log(sum) : 1 / sum;
#pragma unroll
  for (int n = 0, at = lane; n < kLoads; ++n, at += kLanes) {
    Packed pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      pack.at[i] = Stored(kLog ? items[n][i] - correction : items[n][i] * correction);
    }
    if (at < packs) reinterpret_cast<Packed*>(p.out + row * p.length)[at] = pack;
  }
}
