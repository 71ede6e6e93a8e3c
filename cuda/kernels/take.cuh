// out[i, ...] = in[indices[i], ...], one thread for each Item of the dense output. Writes are
// coalesced, and so are reads within a contiguous row. Memory bandwidth bounds it for long rows,
// and latency for short ones. The including source defines Item, Key, Index, kRank and kThreads.
#include "geometry.cuh"

struct Parameters {
  const Item* in;
  const Key* indices;
  Item* out;
  int32* out_of_range;
  int64 size, rows, row_stride;
  Extent row_size, extents[kRank];
  int64 strides[kRank];
};

extern "C" __global__ void __launch_bounds__(kThreads) take(const __grid_constant__ Parameters p) {
  const Index position = Index(blockIdx.x) * kThreads + Index(threadIdx.x);
  if (position >= p.size) return;
  const Index which = p.row_size.divide(position);
  int64 row = p.indices[which];
  if (kIsSigned<Key> && row < 0) row += p.rows;
  if (row < 0 || row >= p.rows) {
    *p.out_of_range = 1;
    p.out[position] = Item{};
    return;
  }
  const Index within = position - which * Index(p.row_size.length);
  p.out[position] = p.in[row * p.row_stride + offset_of<kRank>(within, p.extents, p.strides)];
}
