// A gate holds a stream still until the host has queued the work behind it, so that the time taken
// to launch that work is not measured. One thread polls host memory; the timeout bounds it.
#include "ape.h"

namespace ape {
namespace {

__device__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void gate(volatile GateFlags* flags, uint32_t ticket, uint64_t timeout_ns) {
  const uint64_t start = now_ns();
  while (static_cast<int32_t>(flags->released - ticket) < 0) {
    if (now_ns() - start > timeout_ns) {
      flags->timed_out = ticket;
      return;
    }
  }
}

}  // namespace

cudaError_t launch_gate(GateFlags* flags, uint32_t ticket, uint64_t timeout_ns,
                        cudaStream_t stream) {
  gate<<<1, 1, 0, stream>>>(flags, ticket, timeout_ns);
  return cudaGetLastError();
}

}  // namespace ape
