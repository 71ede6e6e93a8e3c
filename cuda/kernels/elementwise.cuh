// A fused expression over broadcast, strided arrays. Memory bandwidth bounds it.
//
// A thread takes kUnroll packs of kWidth neighbouring elements, and issues all its loads before it
// computes. Where an array's layout allows, a pack is one access of up to 16 bytes, and a warp's
// packs are adjacent. kThreads, kWidth and kUnroll come from the including source.
#include "operands.cuh"

__device__ inline Index offset_in(const Operands& operands, int number, Index position) {
  return offset_of<kRank>(position, operands.extents, operands.strides[number]);
}

template <typename T, Access kAccess, int kCount>
__device__ inline Pack<T, kCount> load(const Operands& operands, int number, Index first) {
  const void* data = operands.data[number];
  if constexpr (kAccess == kDense || kAccess == kRow) {
    const Index offset = kAccess == kDense ? first : offset_in(operands, number, first);
    return *reinterpret_cast<const Pack<T, kCount>*>(static_cast<const T*>(data) + offset);
  } else {
    Pack<T, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Index position = kAccess == kRepeated ? first : first + i;
      pack.at[i] = element<T, kAccess>(data, offset_in(operands, number, position));
    }
    return pack;
  }
}

template <typename T, Access kAccess, int kCount>
__device__ inline void store(const Operands& operands, int number, Index first,
                             const Pack<T, kCount>& pack) {
  T* data = static_cast<T*>(operands.data[number]);
  if constexpr (kAccess == kDense || kAccess == kRow) {
    const Index offset = kAccess == kDense ? first : offset_in(operands, number, first);
    *reinterpret_cast<Pack<T, kCount>*>(data + offset) = pack;
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) data[offset_in(operands, number, first + i)] = pack.at[i];
  }
}

#define APE_DECLARE(number, T, access) Pack<T, kCount> packs##number[kPacks];
#define APE_LOAD(number, T, access) \
  packs##number[p] = load<T, access, kCount>(operands, number, at);
#define APE_STORE(number, T, access) store<T, access>(operands, number, at, packs##number[p]);
#define APE_IN(number) packs##number[p].at[i]
#define APE_OUT(number) packs##number[p].at[i]

// Evaluates the packs that start at first, first + kThreads * kCount, ... and lie before end.
template <int kCount, int kPacks>
__device__ inline void evaluate(const Operands& operands, Index first, Index end) {
  APE_INPUTS(APE_DECLARE)
  APE_OUTPUTS(APE_DECLARE)
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (const Index at = first + p * kThreads * kCount; at < end) {
      APE_INPUTS(APE_LOAD)
    }
  }
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (const Index at = first + p * kThreads * kCount; at < end) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        APE_EXPRESSION
      }
      APE_OUTPUTS(APE_STORE)
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    elementwise(const __grid_constant__ Operands operands) {
  const Index size = operands.size, packed = size - size % kWidth;
  const Index pack = Index(blockIdx.x) * (kThreads * kUnroll) + Index(threadIdx.x);
  evaluate<kWidth, kUnroll>(operands, pack * kWidth, packed);
  if constexpr (kWidth > 1) {
    if (blockIdx.x == 0) evaluate<1, 1>(operands, packed + Index(threadIdx.x), size);
  }
}
