// Fills a result with NaN if a triangular factor has a zero on its diagonal, so that the host need
// not wait to find out. It is one block, because the result may be the factor itself. Launch
// latency bounds it. The including source defines T and kThreads.
#include "types.cuh"

struct Parameters {
  const T* factor;
  T* result;
  int64 diagonal_length, diagonal_stride, result_size;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    singular(const __grid_constant__ Parameters p) {
  bool found_zero = false;
  for (int64 i = threadIdx.x; i < p.diagonal_length; i += kThreads) {
    found_zero |= p.factor[i * p.diagonal_stride] == 0;
  }
  if (!__syncthreads_or(found_zero)) return;
  for (int64 i = threadIdx.x; i < p.result_size; i += kThreads) p.result[i] = not_a_number<T>();
}
