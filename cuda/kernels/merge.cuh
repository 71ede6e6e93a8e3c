// One pass of a stable merge sort of contiguous rows, with NaN last. Each thread finds where its
// own element belongs. If kFirst it counts the smaller elements of its run, which sorts the runs;
// later passes double the runs by a binary search of the neighbouring one. Those searches, which
// mostly hit the cache, bound it. If kTracks, the elements' first places move with them. The
// including source also defines T and kThreads.
#include "types.cuh"

struct Parameters {
  const T* in;
  T* out;
  const int64* places_in;
  int64* places_out;
  int64 size, length, run;
};

__device__ inline bool precedes(T a, T b, bool wins_ties) {
  const auto less = [](T x, T y) { return x < y || (y != y && x == x); };
  return wins_ties ? !less(b, a) : less(a, b);
}

extern "C" __global__ void __launch_bounds__(kThreads) merge(const __grid_constant__ Parameters p) {
  const int64 position = int64(blockIdx.x) * kThreads + threadIdx.x;
  if (position >= p.size) return;
  const int64 own = position % p.length, start = own & -p.run;
  const T* row = p.in + (position - own);
  const T value = row[own];
  const auto clipped = [&](int64 end) { return end < p.length ? end : p.length; };
  int64 place;
  if (kFirst) {
    place = start;
    for (int64 i = start; i < clipped(start + p.run); ++i)
      place += precedes(row[i], value, i < own);
  } else {
    const int64 other = clipped(start ^ p.run);
    int64 low = other, high = clipped(other + p.run);
    while (low < high) {
      const int64 middle = (low + high) / 2;
      if (precedes(row[middle], value, other < start)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place = (start & ~p.run) + (own - start) + (low - other);
  }
  p.out[position - own + place] = value;
  if (kTracks) p.places_out[position - own + place] = kFirst ? own : p.places_in[position];
}
