// A reduction over any axes of a strided array. Memory bandwidth bounds it.
//
// threadIdx.x always runs along the array's fastest axis, in packs of kWidth, so loads coalesce.
// If kAlongReduced, that axis is reduced and threadIdx.y picks the result; if not, the two swap
// roles. Threads that share a result combine through shared memory. With few results, gridDim.y
// blocks share each one and write a row of partial results, which a second launch reduces; there
// are no atomics, so a sum is the same every time.
//
// The including source defines In, Accumulator, Out, Index, kKeptRank, kReducedRank, kAlongReduced,
// kThreads, kWidth, kUnroll, APE_IDENTITY and APE_COMBINE(a, b).
#include "geometry.cuh"
#include "scalar.cuh"

constexpr int kResults = kAlongReduced ? 1 : kWidth;  // for each thread
constexpr int kAdvance = kAlongReduced ? kWidth : 1;  // along the reduced axes, for each load

struct Parameters {
  const In* in;
  Out* out;
  int64 results, length;
  Extent kept[kKeptRank], reduced[kReducedRank];
  int64 kept_strides[kKeptRank], reduced_strides[kReducedRank];
};

using Totals = Accumulator[kWidth];

__device__ inline Accumulator combine(Accumulator a, Accumulator b) { return APE_COMBINE(a, b); }

// Adds kLoads packs, `stride` apart, with all of the loads in flight before the first is used.
template <int kLoads>
__device__ inline void accumulate(Totals& totals, const Parameters& p, const In* in, Index position,
                                  Index stride) {
  Pack<In, kWidth> packs[kLoads];
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    const Index at =
        offset_of<kReducedRank>(position + load * stride, p.reduced, p.reduced_strides);
    packs[load] = *reinterpret_cast<const Pack<In, kWidth>*>(in + at);
  }
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) totals[i] = combine(totals[i], Accumulator(packs[load].at[i]));
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    reduction(const __grid_constant__ Parameters p) {
  const int lane = kAlongReduced ? threadIdx.x : threadIdx.y;
  const int lanes = kAlongReduced ? blockDim.x : blockDim.y;
  const int team = kAlongReduced ? threadIdx.y : threadIdx.x;
  const Index result = (Index(blockIdx.x) * (kThreads / lanes) + team) * kResults;

  Totals totals;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) totals[i] = APE_IDENTITY;
  if (result < p.results) {
    const In* in = p.in + offset_of<kKeptRank>(result, p.kept, p.kept_strides);
    const Index length = p.length, stride = Index(gridDim.y) * lanes * kAdvance;
    Index position = (Index(blockIdx.y) * lanes + lane) * kAdvance;
    for (; position + (kUnroll - 1) * stride < length; position += kUnroll * stride) {
      accumulate<kUnroll>(totals, p, in, position, stride);
    }
    for (; position < length; position += stride) accumulate<1>(totals, p, in, position, stride);
  }
#pragma unroll
  for (int i = kResults; i < kWidth; ++i) totals[0] = combine(totals[0], totals[i]);

  __shared__ Accumulator shared[kResults][kThreads];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int next_lane = kAlongReduced ? 1 : blockDim.x;
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) {
#pragma unroll
      for (int i = 0; i < kResults; ++i) shared[i][thread] = totals[i];
    }
    __syncthreads();
    if (lane < half) {
#pragma unroll
      for (int i = 0; i < kResults; ++i) {
        totals[i] = combine(totals[i], shared[i][thread + half * next_lane]);
      }
    }
  }
  if (lane == 0 && result < p.results) {
#pragma unroll
    for (int i = 0; i < kResults; ++i) p.out[blockIdx.y * p.results + result + i] = Out(totals[i]);
  }
}
