// A reduction, over any axes, of a fused expression of strided arrays. Memory bandwidth bounds it.
//
// threadIdx.x always runs along the largest input's fastest axis, in packs of kWidth, so loads
// coalesce. If kAlongReduced, that axis is reduced and threadIdx.y picks the result; if not, the
// two swap roles. Threads that share a result then combine. With few results,
// gridDim.y blocks share each one and write a row of partial results, which a second launch
// reduces; there are no atomics, so a sum is the same every time.
//
// If kArgmax, the expression gives a position as well as a value, and both are written.
// The including source also defines Accumulator, Out, kInputs, kKeptRank, kReducedRank, kThreads,
// kUnroll, APE_IDENTITY and APE_COMBINE(a, b).
#include "access.cuh"

constexpr int kResults = kAlongReduced ? 1 : kWidth;  // for each thread
constexpr int kAdvance = kAlongReduced ? kWidth : 1;  // along the reduced axes, for each load
constexpr int kTeams = kThreads / kLanes;             // of kLanes threads that share a result
constexpr int kNextLane = kAlongReduced ? 1 : kTeams;
constexpr int kLanesInAWarp = kNextLane >= kWarp           ? 1
                              : kLanes < kWarp / kNextLane ? kLanes
                                                           : kWarp / kNextLane;

struct Parameters {
  void* data[kInputs + 1 + kArgmax];
  int64 results, length;
  Extent kept[kKeptRank], reduced[kReducedRank];
  int64 kept_strides[kInputs][kKeptRank], reduced_strides[kInputs][kReducedRank];
};

struct Total {
  Accumulator value;
  Index position;

  template <int kOutput>
  __device__ auto& output() {
    if constexpr (kOutput == 0) {
      return value;
    } else {
      return position;
    }
  }
};

__device__ inline Total combine(Total a, Total b) {
  if constexpr (kArgmax) {
    // As in NumPy, NaN beats everything, and the first of equals wins.
    const bool earlier = b.position < a.position;
    const bool wins = a.value != a.value ? b.value != b.value && earlier
                                         : !(b.value <= a.value) || (b.value == a.value && earlier);
    return wins ? b : a;
  } else {
    return {Accumulator(APE_COMBINE(a.value, b.value)), 0};
  }
}

template <typename T, Access kAccess>
__device__ inline Pack<T, kWidth> load(const Parameters& p, int number, Index start,
                                       Index position) {
  const Index at = start + offset_of<kReducedRank>(position, p.reduced, p.reduced_strides[number]);
  if constexpr (kAccess == kRow) {
    return *reinterpret_cast<const Pack<T, kWidth>*>(static_cast<const T*>(p.data[number]) + at);
  } else {
    const Index step = kAccess == kRepeated ? 0
                       : kAlongReduced      ? p.reduced_strides[number][kReducedRank - 1]
                                            : p.kept_strides[number][kKeptRank - 1];
    Pack<T, kWidth> pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      pack.at[i] = element<T, kAccess>(p.data[number], at + i * step);
    return pack;
  }
}

#define APE_START(number, T, access) \
  starts[number] = offset_of<kKeptRank>(result, p.kept, p.kept_strides[number]);
#define APE_DECLARE(number, T, access) Pack<T, kWidth> packs##number[kLoads];
#define APE_LOAD(number, T, access) \
  packs##number[n] = load<T, access>(p, number, starts[number], position + n * stride);
#define APE_IN(number) packs##number[n].at[i]
#define APE_OUT(number) item.output<number - kInputs>()

// Adds kLoads packs, `stride` apart, with all of the loads in flight before the first is used.
template <int kLoads>
__device__ inline void accumulate(Total* totals, const Parameters& p, const Index* starts,
                                  Index position, Index stride) {
  APE_INPUTS(APE_DECLARE)
#pragma unroll
  for (int n = 0; n < kLoads; ++n) {
    APE_INPUTS(APE_LOAD)
  }
#pragma unroll
  for (int n = 0; n < kLoads; ++n) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Total item{};
      APE_EXPRESSION
      totals[i % kResults] = combine(totals[i % kResults], item);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    reduction(const __grid_constant__ Parameters p) {
  const int lane = kAlongReduced ? threadIdx.x : threadIdx.y;
  const int team = kAlongReduced ? threadIdx.y : threadIdx.x;
  const Index result = (Index(blockIdx.x) * kTeams + team) * kResults;

  constexpr Index kLast = Index(~uint64(0) >> (65 - 8 * sizeof(Index)));
  Total totals[kResults];
#pragma unroll
  for (int i = 0; i < kResults; ++i) totals[i] = {APE_IDENTITY, kLast};
  if (result < p.results) {
    Index starts[kInputs];
    APE_INPUTS(APE_START)
    const Index length = p.length, stride = Index(gridDim.y) * kLanes * kAdvance;
    Index position = (Index(blockIdx.y) * kLanes + lane) * kAdvance;
    for (; position + (kUnroll - 1) * stride < length; position += kUnroll * stride) {
      accumulate<kUnroll>(totals, p, starts, position, stride);
    }
    for (; position + stride < length; position += 2 * stride) {
      accumulate<2>(totals, p, starts, position, stride);
    }
    if (position < length) accumulate<1>(totals, p, starts, position, stride);
  }

  // Lanes that share a warp combine by shuffles, and then the warps through shared memory.
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int apart = 1; apart < kLanesInAWarp; apart *= 2) {
#pragma unroll
    for (int i = 0; i < kResults; ++i) {
      Total other{Accumulator(__shfl_xor_sync(~0u, +totals[i].value, apart * kNextLane)), 0};
      if (kArgmax) other.position = __shfl_xor_sync(~0u, totals[i].position, apart * kNextLane);
      totals[i] = combine(totals[i], other);
    }
  }
  if constexpr (kLanesInAWarp < kLanes) {
    __shared__ Accumulator values[kResults][kThreads];
    __shared__ Index positions[kResults][kArgmax ? kThreads : 1];
#pragma unroll
    for (int i = 0; i < kResults; ++i) {
      values[i][thread] = totals[i].value;
      if (kArgmax) positions[i][thread] = totals[i].position;
    }
    __syncthreads();
#pragma unroll
    for (int next = kLanesInAWarp; next < kLanes; next += kLanesInAWarp) {
      if (lane > 0) break;
      const int other = thread + next * kNextLane;
#pragma unroll
      for (int i = 0; i < kResults; ++i) {
        totals[i] = combine(totals[i], {values[i][other], kArgmax ? positions[i][other] : 0});
      }
    }
  }
  if (lane > 0 || result >= p.results) return;
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    const int64 at = blockIdx.y * p.results + result + i;
    static_cast<Out*>(p.data[kInputs])[at] = Out(totals[i].value);
    if (kArgmax) static_cast<int64*>(p.data[kInputs + kArgmax])[at] = totals[i].position;
  }
}
