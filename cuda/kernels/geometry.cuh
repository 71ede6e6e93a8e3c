// From a position in a loop nest to an offset in a strided array.
#pragma once

#include "types.cuh"

// An axis's length, with the constants that turn 32-bit division by it into a multiplication.
struct Extent {
  int64 length;
  uint32 multiplier, shift;

  __device__ int32 divide(int32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  __device__ int64 divide(int64 n) const { return n / length; }
};

// The offset, in elements, of the position'th element when the last axis varies fastest.
template <int kRank, typename Index>
__device__ inline Index offset_of(Index position, const Extent* extents, const int64* strides) {
  Index offset = 0;
#pragma unroll
  for (int axis = kRank - 1; axis > 0; --axis) {
    const Index outer = extents[axis].divide(position);
    offset += (position - outer * Index(extents[axis].length)) * Index(strides[axis]);
    position = outer;
  }
  return offset + position * Index(strides[0]);
}
