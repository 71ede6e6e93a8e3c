// Evicts the L2 cache by reading a larger buffer, 16 bytes a thread. Writing the buffer would leave
// dirty lines, and the kernel being timed would pay to write them back.
#include "ape.h"

namespace ape {
namespace {

constexpr unsigned kThreads = 256;

__global__ void flush(uint4* zeros, size_t count) {
  const size_t i = static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x;
  if (i >= count) return;
  const uint4 value = zeros[i];
  // Never true, but the compiler can't know that, and so keeps the read.
  if (value.x | value.y | value.z | value.w) zeros[i] = uint4{};
}

}  // namespace

cudaError_t launch_flush(void* zeros, size_t nbytes, cudaStream_t stream) {
  const size_t count = nbytes / sizeof(uint4);
  flush<<<count / kThreads + 1, kThreads, 0, stream>>>(static_cast<uint4*>(zeros), count);
  return cudaGetLastError();
}

}  // namespace ape
