// Running totals along contiguous rows, in one pass over memory, whose bandwidth bounds it.
//
// A block takes one tile of a row. A warp takes kLoads adjacent runs of 32 packs, so loads
// coalesce, and scans them with shuffles. The block then publishes its tile's total, and its first
// warp looks back over earlier tiles, 32 at a time, until it meets one that has published the total
// of all before it (Merrill and Garland's decoupled look-back). That relies on blocks starting in
// order. The including source defines In, T, Out, kThreads, kWidth, kLoads, APE_IDENTITY and
// APE_COMBINE(a, b).
#include "prefetch.cuh"
#include "types.cuh"

constexpr int kWarps = kThreads / kWarp, kTile = kThreads * kLoads * kWidth;
constexpr uint32 kAllLanes = ~0u;

enum Progress : uint32 { kNothing, kOwnTotal, kRunningTotal };

// Each word holds the progress and half of the value, so a reader can tell a torn pair, and no
// fence is needed.
struct Status {
  volatile uint64 words[2];

  __device__ void publish(Progress progress, T value) {
    uint64 bits = 0;
    memcpy(&bits, &value, sizeof(T));
    words[0] = bits << 32 | progress;
    if (sizeof(T) > 4) words[1] = bits >> 32 << 32 | progress;
  }

  __device__ Progress await(T& value) const {
    for (;;) {
      const uint64 low = words[0], high = sizeof(T) > 4 ? words[1] : low;
      if (uint32(low) == kNothing || uint32(low) != uint32(high)) continue;
      value = from_bits<T>(low >> 32 | high >> 32 << 32);
      return Progress(uint32(low));
    }
  }
};

struct Parameters {
  const In* in;
  Out* out;
  Status* statuses;  // one for each block, zeroed
  int64 length, tiles_in_a_row, size;
};

__device__ inline T combine(T a, T b) { return T(APE_COMBINE(a, b)); }

__device__ inline T scan_warp(T value, int lane) {
#pragma unroll
  for (int by = 1; by < kWarp; by *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, by);
    if (lane >= by) value = combine(earlier, value);
  }
  return value;
}

// The total of the `count` tiles before this one.
__device__ inline T look_back(const Status* own, int count, int lane) {
  T total = APE_IDENTITY;
  for (int back = lane + 1;; back += kWarp) {
    T value = APE_IDENTITY;
    const bool complete = back > count || own[-back].await(value) == kRunningTotal;
    const uint32 completes = __ballot_sync(kAllLanes, complete);
    const int last = completes ? __ffs(completes) - 1 : kWarp - 1;
    total = combine(__shfl_sync(kAllLanes, scan_warp(value, lane), last), total);
    if (completes) return total;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    prefix_rows(const __grid_constant__ Parameters p) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const uint32 tiles = p.tiles_in_a_row, tile = blockIdx.x % tiles;
  const int64 start = int64(tile) * kTile, first = blockIdx.x / tiles * p.length + start;
  const int count = p.length - start < kTile ? p.length - start : kTile;
  const int own = (warp * kLoads * kWarp + lane) * kWidth;

  T items[kLoads][kWidth];
#pragma unroll
  for (int n = 0, at = own; n < kLoads; ++n, at += kWarp * kWidth) {
    Pack<In, kWidth> pack{};
    if (at < count) pack = *reinterpret_cast<const Pack<In, kWidth>*>(p.in + first + at);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) items[n][i] = T(pack.at[i]);
  }
  // A block waits for the slowest of those before it, with no loads in flight. Fetching a later
  // block's tile keeps memory busy meanwhile, and makes that block's loads quick.
  constexpr int kLine = 128 / sizeof(In), kAhead = (4 << 20) / sizeof(In);
#pragma unroll
  for (int at = threadIdx.x * kLine; at < kTile; at += kThreads * kLine) {
    if (first + kAhead + at < p.size) prefetch(p.in + first + kAhead + at);
  }
  T warp_total = APE_IDENTITY;
#pragma unroll
  for (int n = 0; n < kLoads; ++n) {
#pragma unroll
    for (int i = 1; i < kWidth; ++i) items[n][i] = combine(items[n][i - 1], items[n][i]);
    const T through = combine(warp_total, scan_warp(items[n][kWidth - 1], lane));
    const T previous = __shfl_up_sync(kAllLanes, through, 1);
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      items[n][i] = combine(lane ? previous : warp_total, items[n][i]);
    warp_total = __shfl_sync(kAllLanes, through, kWarp - 1);
  }

  __shared__ T totals[kWarps], before[kWarps];
  if (lane == 0) totals[warp] = warp_total;
  __syncthreads();
  if (warp == 0) {
    const T through = scan_warp(lane < kWarps ? totals[lane] : APE_IDENTITY, lane);
    const T previous = __shfl_up_sync(kAllLanes, through, 1);
    Status* status = p.statuses + blockIdx.x;
    const bool publishes = lane == kWarps - 1 && tile + 1 < tiles;
    T earlier = APE_IDENTITY;
    if (tile > 0) {
      if (publishes) status->publish(kOwnTotal, through);
      earlier = look_back(status, tile, lane);
    }
    if (publishes) status->publish(kRunningTotal, combine(earlier, through));
    if (lane < kWarps) before[lane] = lane ? combine(earlier, previous) : earlier;
  }
  __syncthreads();

#pragma unroll
  for (int n = 0, at = own; n < kLoads; ++n, at += kWarp * kWidth) {
    Pack<Out, kWidth> pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) pack.at[i] = Out(combine(before[warp], items[n][i]));
    if (at < count) *reinterpret_cast<Pack<Out, kWidth>*>(p.out + first + at) = pack;
  }
}
