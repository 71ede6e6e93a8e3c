// A kernel of a chosen length that touches no memory. The timer calibrates itself on it.
#include "ape.h"

namespace ape {
namespace {

__global__ void spin(int64_t cycles) {
  const int64_t start = clock64();
  while (clock64() - start < cycles) {
  }
}

}  // namespace

cudaError_t launch_spin(int64_t cycles, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(cycles);
  return cudaGetLastError();
}

}  // namespace ape
