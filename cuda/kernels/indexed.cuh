// Gather and scatter: one thread for each element of table[keys...], which is `values`. A T may be
// a pack of elements. Accesses coalesce along the axes that no key indexes; memory bandwidth bounds
// it when those are long, and latency when not. An index out of range is reported and skipped.
//
// NumPy lets the last of several equal indices win. So to set, a kVote launch first finds each
// target's last writer, which `order` numbers, and then a kSet launch lets only that one write.
// The including source defines T, kMode, kKeys, kRank, kThreads and APE_VALUES, the values' access.
#include "access.cuh"

enum Mode { kGather, kAdd, kVote, kSet };
enum { kTable = kKeys, kValues, kOrder };

struct Parameters {
  void* data[kKeys + 3];  // the last is the votes
  int32* out_of_range;
  int64 size;
  Extent extents[kRank];
  int64 strides[kKeys + 3][kRank];
  int64 lengths[kKeys], steps[kKeys];  // of the table's indexed axes
};

template <typename U>
__device__ inline void add_atomically(U* target, U value) {
  if constexpr (sizeof(U) < 4) {
    // There are no atomics this narrow, so the whole word is swapped.
    const uint64 address = reinterpret_cast<uint64>(target);
    uint32* word = reinterpret_cast<uint32*>(address & ~uint64(3));
    for (uint32 seen = 0, expected;;) {
      auto parts = from_bits<Pack<U, 4 / sizeof(U)>>(expected = seen);
      U& part = parts.at[address % 4 / sizeof(U)];
      part = U(part + value);
      memcpy(&seen, &parts, sizeof(seen));
      if ((seen = atomicCAS(word, expected, seen)) == expected) return;
    }
  } else if constexpr (sizeof(U) == 8 && !kIsFloat<U>) {
    atomicAdd(reinterpret_cast<uint64*>(target), uint64(value));
  } else {
    atomicAdd(target, value);
  }
}

#define APE_LOOK_UP(number, Key, access)                              \
  {                                                                   \
    int64 key = element<Key, access>(p.data[number], offset(number)); \
    if (kIsSigned<Key> && key < 0) key += p.lengths[number];          \
    valid &= key >= 0 && key < p.lengths[number];                     \
    at += key * p.steps[number];                                      \
    ballot = ballot * p.lengths[number] + key;                        \
  }

template <typename Item, int kWhat>
__device__ inline void visit(const Parameters& p, Index position) {
  const auto offset = [&](int n) { return offset_of<kRank>(position, p.extents, p.strides[n]); };
  int64 at = offset(kTable), ballot = 0;
  bool valid = true;
  APE_INPUTS(APE_LOOK_UP)
  Item* target = static_cast<Item*>(p.data[kTable]) + at;
  uint64* vote = static_cast<uint64*>(p.data[kOrder]) + ballot;
  if (!valid) *p.out_of_range = 1;
  if constexpr (kWhat == kGather) {
    static_cast<Item*>(p.data[kValues])[position] = valid ? *target : Item{};
  } else if constexpr (kWhat == kVote) {
    if (valid) atomicMax(vote, uint64(offset(kOrder)));
  } else if (valid) {
    const Item value = element<Item, APE_VALUES>(p.data[kValues], offset(kValues));
    if constexpr (kWhat == kAdd) {
      add_atomically(target, value);
    } else if (*vote == uint64(offset(kOrder))) {
      *target = value;
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    indexed(const __grid_constant__ Parameters p) {
  const Index position = Index(blockIdx.x) * kThreads + Index(threadIdx.x);
  if (position < p.size) visit<T, kMode>(p, position);
}
