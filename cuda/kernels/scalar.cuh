// Scalar functions that C++ lacks, or in which NumPy's result is not the one that C++ gives.
#pragma once

#include "types.cuh"

namespace scalar {

constexpr float64 kPi = 3.141592653589793;

template <typename T>
__device__ inline T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <typename T>
__device__ inline T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <typename T>
__device__ inline T clip(T x, T low, T high) {
  return x < low ? low : x > high ? high : x;
}

template <typename T>
__device__ inline T absolute(T x) {
  if constexpr (kIsFloat<T>) {
    return fabs(x);
  } else {
    return x < T(0) ? T(0 - uint64(x)) : x;
  }
}

template <typename T>
__device__ inline T sign(T x) {
  return x != x ? x : T((x > T(0)) - (x < T(0)));
}

template <typename T>
__device__ inline T invert(T x) {
  return T(~x);
}

__device__ inline bool invert(bool x) { return !x; }

// The remainder has the divisor's sign. An integer divided by zero gives 0.
template <typename T>
__device__ inline T mod(T a, T b) {
  T remainder;
  if constexpr (kIsFloat<T>) {
    remainder = fmod(a, b);
    if (remainder == 0) return copysign(T(0), b);
  } else {
    if (b == 0 || (kIsSigned<T> && b == T(-1))) return 0;
    remainder = a % b;
  }
  return remainder != 0 && (remainder < T(0)) != (b < T(0)) ? T(remainder + b) : remainder;
}

template <typename T>
__device__ inline T floor_divide(T a, T b) {
  if constexpr (kIsFloat<T>) {
    if (b == 0) return a / b;
    // floor(a / b) is wrong when the quotient rounds up to a whole number, as in 1 // 0.1.
    const T remainder = fmod(a, b);
    const T quotient = rint((a - remainder) / b) - T(remainder != 0 && (remainder < 0) != (b < 0));
    return quotient == 0 ? copysign(T(0), a / b) : quotient;
  } else {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == T(-1)) return T(0 - uint64(a));
    return T(a / b - (a % b != 0 && (a < T(0)) != (b < T(0))));
  }
}

template <typename T>
__device__ inline T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < T(0)) return T(pow(float64(base), float64(exponent)));
    uint64 result = 1, square = base;
    for (uint64 bits = exponent; bits; bits >>= 1, square *= square) {
      if (bits & 1) result *= square;
    }
    return T(result);
  }
}

template <typename T>
__device__ inline T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <typename T>
__device__ inline T softplus(T x) {
  return maximum(x, T(0)) + log1p(exp(-fabs(x)));
}

template <typename T>
__device__ inline T log1mexp(T x) {
  return x < T(-0.6931471805599453) ? log1p(-exp(x)) : log(-expm1(x));
}

// Reflect to x > 0, step up to x >= 10, and there sum the asymptotic series.
__device__ inline float64 digamma(float64 x) {
  if (x == 0) return copysign(infinity<float64>(), -x);
  float64 result = 0;
  if (x < 0) {
    if (x == floor(x)) return not_a_number<float64>();
    result = -kPi / tan(kPi * (x - rint(x)));
    x = 1 - x;
  }
  for (; x < 10; x += 1) result -= 1 / x;
  const float64 r = 1 / (x * x);
  const float64 tail = 1. / 240 - r * (1. / 132 - r * (691. / 32760 - r / 12));
  return result + log(x) - 0.5 / x - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r * tail)));
}

// The derivative of digamma, by the same three steps.
__device__ inline float64 trigamma(float64 x) {
  float64 reflection = 0, sign = 1, result = 0;
  if (x <= 0) {
    if (x == floor(x)) return infinity<float64>();
    const float64 root = kPi / sin(kPi * (x - rint(x)));
    reflection = root * root, sign = -1, x = 1 - x;
  }
  for (; x < 15; x += 1) result += 1 / (x * x);
  const float64 r = 1 / (x * x), tail = 1. / 42 - r * (1. / 30 - r * 5 / 66);
  return reflection + sign * (result + (1 + 0.5 / x + r * (1. / 6 - r * (1. / 30 - r * tail))) / x);
}

}  // namespace scalar
