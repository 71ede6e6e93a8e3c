// A copy by the multiprocessors rather than a copy engine: coalesced 16-byte accesses, so both
// pointers must be aligned to that. Either may be pinned host memory; the link then bounds it.
#include <algorithm>

#include "ape.h"

namespace ape {
namespace {

constexpr unsigned kThreads = 256;
constexpr size_t kMostBlocks = 1 << 20;

__global__ void copy(char* __restrict__ destination, const char* __restrict__ source,
                     size_t nbytes) {
  const size_t first = static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x;
  const size_t count = nbytes / sizeof(uint4);
  for (size_t i = first; i < count; i += static_cast<size_t>(gridDim.x) * kThreads) {
    reinterpret_cast<uint4*>(destination)[i] = reinterpret_cast<const uint4*>(source)[i];
  }
  const size_t leftover = count * sizeof(uint4) + first;
  if (leftover < nbytes) destination[leftover] = source[leftover];
}

}  // namespace

cudaError_t launch_copy(void* destination, const void* source, size_t nbytes, cudaStream_t stream) {
  const size_t blocks = std::min(nbytes / sizeof(uint4) / kThreads + 1, kMostBlocks);
  copy<<<blocks, kThreads, 0, stream>>>(static_cast<char*>(destination),
                                        static_cast<const char*>(source), nbytes);
  return cudaGetLastError();
}

}  // namespace ape
