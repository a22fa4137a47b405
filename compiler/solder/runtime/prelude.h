// What every generated C++ unit starts with. It includes nothing, as headers are most of a small unit's build time.

using u8 = __UINT8_TYPE__;
using i8 = __INT8_TYPE__;
using i16 = __INT16_TYPE__;
using i32 = __INT32_TYPE__;
using u32 = __UINT32_TYPE__;
using i64 = __INT64_TYPE__;
// The 16-bit floats are only loaded, selected, converted and stored, so their bits will do.
using fp16 = __UINT16_TYPE__;
using bf16 = __UINT16_TYPE__;
using fp8e4nv = u8;
using fp8e5 = u8;

#define INLINE static inline __attribute__((always_inline))
#define PURE noexcept __attribute__((const))
#define UNARY(name) float name##f(float) PURE; double name(double) PURE;
#define BINARY(name) float name##f(float, float) PURE; double name(double, double) PURE;

// Scalar libm, not its vector library, whose last bits differ by vector width. A kernel may compute one value in two
// loops, and `y == y.max()` must then still find the maximum.
extern "C" {
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) BINARY(fmod) BINARY(pow) BINARY(atan2)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(erf) UNARY(erfc) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(lgamma) BINARY(hypot)
}

INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 clamp_index(i64 i, i64 size) { return i < 0 ? 0 : lesser(i, size - 1); }
INLINE u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }
INLINE float float_of(u32 x) { return __builtin_bit_cast(float, x); }

template <class T> INLINE T log_add_exp(T a, T b) { return (a > b ? a : b) + log1p(exp(a == b ? 0 : -fabs(a - b))); }

// The conversions have no branches, so that loops over them vectorise. They round to nearest, ties to even.

INLINE float from_bf16(bf16 x) { return float_of(u32(x) << 16); }

INLINE bf16 to_bf16(float x) {
  const u32 bits = bits_of(x);
  const u32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return x != x ? 0x7fc0 : rounded;
}

INLINE float from_fp16(fp16 x) {
  const u32 sign = u32(x & 0x8000) << 16, rest = x & 0x7fff;
  const u32 normal = (rest << 13) + ((127 - 15) << 23);
  const u32 subnormal = bits_of(float(i32(rest)) * 0x1p-24f);
  return float_of(sign | (rest >= 0x7c00 ? normal | 0x7f800000 : rest >= 0x0400 ? normal : subnormal));
}

INLINE float from_fp8e5(fp8e5 x) { return from_fp16(x << 8); }

INLINE float from_fp8e4nv(fp8e4nv x) {
  return (x & 0x7f) == 0x7f ? __builtin_nanf("") : from_fp16((x & 0x80) << 8 | (x & 0x7f) << 7) * 256;
}

INLINE fp16 to_fp16(float x) {
  const u32 sign = bits_of(x) >> 16 & 0x8000, rest = bits_of(x) & 0x7fffffff;
  const u32 normal = (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  // In 0.5 + x the last place is 2^-24, so the addition itself rounds to a subnormal's precision.
  const u32 subnormal = bits_of(float_of(rest) + 0.5f) - bits_of(0.5f);
  const u32 finite = rest >= bits_of(0x1p-14f) ? normal : subnormal;
  return sign | (x != x ? 0x7e00 : rest >= bits_of(65536.0f) ? 0x7c00 : finite);
}

// The functions that models spend their time in. These vectorise, give the same bits at any width, and are within
// three units in the last place.

template <class... Rest> INLINE float horner(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return first;
  else return first + x * horner(x, rest...);
}

// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr float LN2_HIGH = 0x1.63p-1f, LN2_LOW = -2.12194440e-4f;

INLINE float power_of_two(i32 n) { return float_of(u32(n + 127) << 23); }

// Finds n, and returns q, such that exp(x) = 2^n (1 + q).
INLINE float reduce_exp(float x, i32& n) {
  constexpr float ROUNDER = 0x1.8p23f;
  const float shifted = x * 1.44269504f + ROUNDER, whole = shifted - ROUNDER;
  n = bits_of(shifted) - bits_of(ROUNDER);
  const float r = x - whole * LN2_HIGH - whole * LN2_LOW;
  return r + r * r * horner(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
}

INLINE float vector_exp(float x) {
  // Anything below this gives 0. Multiplying by 0 gets there without the slow path that underflow takes.
  const bool vanishes = x < -104;
  i32 n;
  const float q = reduce_exp(vanishes ? 0 : x > 89 ? 89 : x, n);
  return (1 + q) * power_of_two(n >> 1) * (vanishes ? 0 : power_of_two(n - (n >> 1)));
}

INLINE float vector_tanh(float x) {
  const float size = fabsf(x);
  i32 n;
  const float q = reduce_exp(2 * (size > 10 ? 10 : size), n);
  const float growth = power_of_two(n) * q + (power_of_two(n) - 1);
  return __builtin_copysignf(growth / (growth + 2), x);
}

INLINE float vector_erf(float x) {
  const float size = fabsf(x) > 4 ? 4 : fabsf(x);
  // Least-squares fits of erf(x) / x - 1 on [0, 1], and of log(erfc(x)) on [1, 4].
  const float near = horner(size * size, 0.128379166f, -0.376126269f, 0.112835975f, -0.0268543303f, 0.00518931367f,
                            -0.000801886298f, 7.88250364e-05f);
  const float far = horner(size - 1, -1.84960552f, -2.63896621f, -0.843126747f, -0.0414619635f, 0.00981661504f,
                           -0.00176506039f, 0.000167899361f);
  return __builtin_copysignf(size < 1 ? size + size * near : 1 - vector_exp(far), x);
}

INLINE float vector_log(float x) {
  const bool subnormal = x < 0x1p-126f;
  // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const u32 bits = bits_of(subnormal ? x * 0x1p23f : x);
  const i32 exponent = i32(bits - bits_of(0.70710678f)) >> 23;
  const float n = exponent - (subnormal ? 23 : 0), f = float_of(bits - (u32(exponent) << 23)) - 1;
  const float s = f / (2 + f), series = s * s * horner(s * s, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  const float result = n * LN2_HIGH + (f - s * (f - series) + n * LN2_LOW);
  return x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x < __builtin_inff() ? result : x;
}
