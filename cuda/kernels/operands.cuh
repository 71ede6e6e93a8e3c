// The parameters of the elementwise kernels. The including source defines kRank and kOperands.
#pragma once

#include "access.cuh"

struct Operands {
  void* data[kOperands];
  int64 size;
  Extent extents[kRank];
  int64 strides[kOperands][kRank];
};
