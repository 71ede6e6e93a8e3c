// Writes the GPU's clock. Between the nodes of a CUDA graph it disturbs far less than an event.
#include "ape.h"

namespace ape {
namespace {

__global__ void stamp(uint64_t* nanoseconds) {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  *nanoseconds = time;
}

}  // namespace

cudaError_t launch_stamp(uint64_t* nanoseconds, cudaStream_t stream) {
  stamp<<<1, 1, 0, stream>>>(nanoseconds);
  return cudaGetLastError();
}

}  // namespace ape
