// Plain kernels for `ape bench --sweep`, which show how a launch's shape decides its bandwidth. A
// thread takes kEach floats, kThreads apart, so a warp's 4-byte accesses coalesce. kTask picks a
// vector addition, a direct copy, or a copy in which each element goes through shared memory to
// another thread.
#include "types.cuh"

enum Task { kAdd, kDirectCopy, kSharedCopy };

struct Parameters {
  const float32* a;
  const float32* b;
  float32* out;
  int64 size;
};

extern "C" __global__ void __launch_bounds__(kThreads) sweep(const __grid_constant__ Parameters p) {
  const int64 first = int64(blockIdx.x) * (kThreads * kEach);
  int thread = threadIdx.x;
  float32 items[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int64 at = first + i * kThreads + thread;
    items[i] = at >= p.size ? 0 : kTask == kAdd ? p.a[at] + p.b[at] : p.a[at];
  }
  if (kTask == kSharedCopy) {
    __shared__ float32 tile[kEach][kThreads];
#pragma unroll
    for (int i = 0; i < kEach; ++i) tile[i][thread] = items[i];
    __syncthreads();
    thread = kThreads - 1 - thread;
#pragma unroll
    for (int i = 0; i < kEach; ++i) items[i] = tile[i][thread];
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (const int64 at = first + i * kThreads + thread; at < p.size) p.out[at] = items[i];
  }
}
