// Lists the positions at which a running count goes up: those of the flags that were counted. Reads
// are coalesced and writes are in order, so memory bandwidth bounds it.
// The including source defines Count and kThreads.
#include "types.cuh"

struct Parameters {
  const Count* counts;
  int64* positions;
  int64 size;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    compact(const __grid_constant__ Parameters p) {
  const int64 position = int64(blockIdx.x) * kThreads + threadIdx.x;
  if (position >= p.size) return;
  const Count before = position ? p.counts[position - 1] : 0;
  if (p.counts[position] != before) p.positions[before] = position;
}
