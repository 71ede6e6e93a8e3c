// What the two elementwise kernels share. The source that includes them defines:
//   Index, kRank, kOperands     the type of offsets, the number of axes, the number of arrays
//   APE_INPUTS(X)               X(number, type, access) for each input
//   APE_OUTPUTS(X)              the same for each output, numbered on from the inputs
//   APE_EXPRESSION              statements that read APE_IN(number) and set APE_OUT(number)
#pragma once

#include "geometry.cuh"
#include "scalar.cuh"

enum Access {
  kDense,       // laid out just like the loop, and aligned
  kRow,         // contiguous and aligned along the last axis
  kRepeated,    // constant along the last axis
  kTransposed,  // contiguous along the last axis but one
  kStrided,     // anything else
};

struct Operands {
  void* data[kOperands];
  int64 size;
  Extent extents[kRank];
  int64 strides[kOperands][kRank];
};
