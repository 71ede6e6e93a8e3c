// Turns LAPACK's pivots, a list of row swaps, into a permutation. The swaps must be made in order,
// so each thread follows one row through all of them. A block reads them through shared memory,
// and that chain of n comparisons bounds it. The including source defines kInverse and kThreads.
#include "types.cuh"

struct Parameters {
  const int32* pivots;
  int64* out;
  int32* out_of_range;
  int64 count;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    pivots(const __grid_constant__ Parameters p) {
  __shared__ int32 partners[kThreads];
  const int32 count = p.count, blocks = (count + kThreads - 1) / kThreads;  // for each list
  const int32 row = blockIdx.x % blocks * kThreads + threadIdx.x;
  const int64 list = blockIdx.x / blocks * p.count;
  int32 place = row;
  for (int32 first = 0; first < count; first += kThreads) {
    const int32 swap = first + threadIdx.x;
    int32 partner = swap;  // past the end, a row swaps with itself
    if (swap < count) {
      const int32 pivot = p.pivots[list + swap];
      if (pivot < -count || pivot >= count) {
        *p.out_of_range = 1;
      } else {
        partner = pivot < 0 ? pivot + count : pivot;
      }
    }
    partners[threadIdx.x] = partner;
    __syncthreads();
#pragma unroll 16
    for (int32 i = 0; i < kThreads; ++i) {
      place = place == first + i ? partners[i] : place == partners[i] ? first + i : place;
    }
    __syncthreads();
  }
  if (row < count) p.out[list + (kInverse ? place : row)] = kInverse ? row : place;
}
