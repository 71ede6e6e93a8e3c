// float16 as storage only: all arithmetic on it is done in float32.
#ifndef APE_HALF_CUH
#define APE_HALF_CUH

struct float16 {
  unsigned short bits;

  float16() = default;

  // Straight from double, because rounding twice can land on the wrong neighbour.
  __device__ float16(double value) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value)); }

  template <typename T>
  __device__ float16(T value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(static_cast<float>(value)));
  }

  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

#endif
