// NumPy's names for the element types. NVRTC has no standard headers.
#pragma once

#include "half.cuh"

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

constexpr int kWarp = 32;

template <typename T>
constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);

template <typename T>
constexpr bool kIsSigned = T(-1) < T(0);

// Elements that are loaded or stored by one instruction.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T at[kCount];
};

// A constant, exactly, from the bits of its little-endian form.
template <typename T>
__device__ inline T from_bits(uint64 bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
__device__ inline T infinity() {
  return T(from_bits<float32>(0x7f800000));
}

template <typename T>
__device__ inline T not_a_number() {
  return T(from_bits<float32>(0x7fc00000));
}
