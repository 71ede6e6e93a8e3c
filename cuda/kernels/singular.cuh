// Fills a result with NaN if its triangular factor has a zero on the diagonal, so that the host
// need not wait to find out. One block takes each matrix, because the result may be the factor
// itself. Launch latency bounds it. The including source defines T and kThreads.
#include "types.cuh"

struct Parameters {
  const T* factors;
  T* results;
  int32* report;  // set as well, unless it is null
  int64 diagonal_length, diagonal_stride, factor_stride, result_size;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    singular(const __grid_constant__ Parameters p) {
  const T* factor = p.factors + blockIdx.x * p.factor_stride;
  bool found_zero = false;
  for (int64 i = threadIdx.x; i < p.diagonal_length; i += kThreads) {
    found_zero |= factor[i * p.diagonal_stride] == 0;
  }
  if (!__syncthreads_or(found_zero)) return;
  if (p.report) *p.report = 1;
  T* result = p.results + blockIdx.x * p.result_size;
  for (int64 i = threadIdx.x; i < p.result_size; i += kThreads) result[i] = not_a_number<T>();
}
