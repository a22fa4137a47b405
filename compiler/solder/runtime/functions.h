// The mathematical functions of generated C++. This follows prelude.h.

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

template <class T> INLINE T log_add_exp(T a, T b) { return (a > b ? a : b) + log1p(exp(a == b ? 0 : -fabs(a - b))); }

// The functions that models spend their time in. These vectorise, give the same bits at any width, and are within
// three units in the last place.

#ifdef __FP_FAST_FMAF
INLINE float mul_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INLINE double mul_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
#else
template <class T> INLINE T mul_add(T a, T b, T c) { return a * b + c; }
#endif

template <class T, class... Rest> INLINE T horner(T x, T first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return first;
  else return mul_add(x, horner(x, rest...), first);
}

// Unlike `?:`, this has both values computed first, and so leaves no branch.
INLINE float pick(bool first, float a, float b) { return first ? a : b; }
INLINE double pick(bool first, double a, double b) { return first ? a : b; }

constexpr float INFINITE = __builtin_inff(), NOT_A_NUMBER = __builtin_nanf("");
constexpr double LN2 = 0.6931471805599453, LOG2_E = 1.4426950408889634;
// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr float LN2_HIGH = 0x1.63p-1f, LN2_LOW = -2.12194440e-4f;
constexpr double WIDE_LN2_HIGH = 0x1.62e42ffp-1, WIDE_LN2_LOW = -0x1.718432a1b0e26p-35;

// A sum with this is rounded to a whole number n, and ends in the bits of n plus twice the exponent's bias.
constexpr float ROUNDER = 0x1.8p23f + 254;
constexpr double WIDE_ROUNDER = 0x1.8p52 + 2046;

// exp(x) = 2^n (1 + q). The power comes as two factors, as it may itself be out of range.
template <class T> struct Exponential { T q, low, high; };

INLINE Exponential<float> split_exp(float rounded, float r) {
  const u32 low = bits_of(rounded) << 22 & 0x7f800000;
  const float rest = horner(r, 0.499999982f, 0.166665435f, 0.0416672004f, 0.00836653816f, 0.0013882518f);
  return {mul_add(r * r, rest, r), float_of(low), float_of((bits_of(rounded) << 23) - low)};
}

INLINE Exponential<float> split_exp(float x) {
  const float rounded = mul_add(x, float(LOG2_E), ROUNDER), n = rounded - ROUNDER;
  return split_exp(rounded, mul_add(n, -LN2_LOW, mul_add(n, -LN2_HIGH, x)));
}

// Multiplying by 0 gets there without the slow path that underflow takes.
template <class T> INLINE T join_exp(Exponential<T> e, bool vanishes) {
  return mul_add(e.q, e.low, e.low) * pick(vanishes, T(0), e.high);
}

INLINE float vector_exp(float x) {
  const bool vanishes = x < -104;
  return join_exp(split_exp(pick(vanishes, 0, pick(x > 89, 89, x))), vanishes);
}

INLINE Exponential<double> split_exp(double x) {
  const double rounded = mul_add(x, LOG2_E, WIDE_ROUNDER), n = rounded - WIDE_ROUNDER;
  const double r = mul_add(n, -WIDE_LN2_LOW, mul_add(n, -WIDE_LN2_HIGH, x));
  const double rest = horner(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                             1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  const u64 low = bits_of(rounded) << 51 & 0x7ff0000000000000;
  return {mul_add(r * r, rest, r), double_of(low), double_of((bits_of(rounded) << 52) - low)};
}

INLINE double vector_exp(double x) {
  const bool vanishes = x < -746;
  return join_exp(split_exp(pick(vanishes, 0, pick(x > 710, 710, x))), vanishes);
}

INLINE float vector_exp2(float x) {
  const bool vanishes = x < -151;
  const float y = pick(vanishes, 0, pick(x > 129, 129, x)), rounded = y + ROUNDER;
  return join_exp(split_exp(rounded, (y - (rounded - ROUNDER)) * float(LN2)), vanishes);
}

// For results that are rounded to 16 bits. It gives 0 below 2^-126.5, and infinity above 2^127.5.
INLINE float vector_fast_exp2(float x) {
  const float y = pick(x < -127, -127, pick(x > 128, 128, x)), rounded = y + (ROUNDER - 127);
  const float r = y - (rounded - (ROUNDER - 127));
  return horner(r, 1.f, 0.693147188f, 0.240226498f, 0.0555035743f, 0.0096182375f, 0.00133907355f, 0.000154035123f) *
         float_of(bits_of(rounded) << 23);
}

INLINE float vector_expm1(float x) {
  const auto [q, low, high] = split_exp(pick(x < -20, -20, pick(x > 89, 89, x)));
  const float inverse = float_of(2 * bits_of(1.f) - bits_of(high));
  return __builtin_copysignf(mul_add(q, low, low - inverse) * high, x);
}

INLINE double vector_expm1(double x) {
  const auto [q, low, high] = split_exp(pick(x < -40, -40, pick(x > 710, 710, x)));
  const double inverse = double_of(2 * bits_of(1.) - bits_of(high));
  return __builtin_copysign(mul_add(q, low, low - inverse) * high, x);
}

INLINE double vector_tanh(double x) {
  const double growth = vector_expm1(2 * pick(fabs(x) > 20, 20, fabs(x)));
  return __builtin_copysign(growth / (growth + 2), x);
}

INLINE float vector_tanh(float x) {
  const auto [q, low, high] = split_exp(2 * pick(fabsf(x) > 10, 10, fabsf(x)));
  const float growth = mul_add(low * high, q, low * high - 1);
  return __builtin_copysignf(growth / (growth + 2), x);
}

INLINE float vector_erf(float x) {
  // erf(x) = 1 - 2^(x slope), by fits of log2(erfc(x)) / x on [0, 4] and of (2^r - 1) / r on [-1/2, 1/2].
  const float size = pick(fabsf(x) > 4, 4, fabsf(x));
  const float slope = horner(size, -1.62790704f, -0.918447622f, -0.14827711f, 0.0276322431f, 0.000230914786f,
                             -0.00240442709f, 0.000912614786f, -0.000169598717f, 1.33384068e-05f);
  const float rounded = mul_add(size, slope, ROUNDER - 127), r = mul_add(size, slope, ROUNDER - 127 - rounded);
  const float rise =
      horner(r, 0.693147188f, 0.240226498f, 0.0555035743f, 0.0096182375f, 0.00133907355f, 0.000154035123f);
  const float power = float_of(bits_of(rounded) << 23);
  return __builtin_copysignf(mul_add(r * power, rise, power - 1), x);
}

// x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
struct Logarithm { float n, f; };

INLINE Logarithm split_log(float x) {
  const bool subnormal = x < 0x1p-126f;
  const u32 bits = bits_of(pick(subnormal, x * 0x1p23f, x));
  const i32 exponent = i32(bits - bits_of(0.70710678f)) >> 23;
  return {exponent - pick(subnormal, 23.f, 0.f), float_of(bits - (u32(exponent) << 23)) - 1};
}

INLINE float log_near_one(float f) {
  const float s = f / (2 + f);
  return mul_add(s, mul_add(s * s, horner(s * s, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9), -f), f);
}

// In double, so that whole powers and logarithms come out whole.
INLINE double wide_log2(float x) {
  const auto [n, f] = split_log(x);
  const double s = f / (2. + f);
  return mul_add(s * (2 * LOG2_E), horner(s * s, 1., 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13), double(n));
}

template <class T> INLINE T log_or_limit(T x, T result) {
  return pick((x > 0) & (x < INFINITE), result, pick(x == 0, T(-INFINITE), pick(x < 0, T(NOT_A_NUMBER), x)));
}

INLINE float vector_log(float x) {
  const auto [n, f] = split_log(x);
  return log_or_limit(x, mul_add(n, LN2_HIGH, mul_add(n, LN2_LOW, log_near_one(f))));
}

INLINE float vector_log2(float x) {
  const auto [n, f] = split_log(x);
  return log_or_limit(x, mul_add(log_near_one(f), float(LOG2_E), n));
}

INLINE float vector_log10(float x) { return log_or_limit<float>(x, wide_log2(x) * 0.3010299956639812); }

INLINE float vector_log1p(float x) {
  const float sum = 1 + x, lost = pick((sum > 0) & (sum < 0x1p24f), (x - (sum - 1)) / sum, 0);
  return __builtin_copysignf(vector_log(sum) + lost, x);
}

INLINE double vector_log(double x) {
  const bool subnormal = x < 0x1p-1022;
  const u64 bits = bits_of(pick(subnormal, x * 0x1p52, x));
  const u64 exponent = (bits - bits_of(0.7071067811865476) + bits_of(1.)) >> 52;
  const double n = double_of(bits_of(0x1p52) | exponent) - pick(subnormal, 0x1p52 + 1075, 0x1p52 + 1023);
  const double f = double_of(bits - (exponent << 52) + bits_of(1.)) - 1, s = f / (2 + f);
  const double rest =
      horner(s * s, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21);
  const double near_one = mul_add(s, mul_add(s * s, rest, -f), f);
  return log_or_limit(x, mul_add(n, WIDE_LN2_HIGH, mul_add(n, WIDE_LN2_LOW, near_one)));
}

INLINE double vector_log1p(double x) {
  const double sum = 1 + x, lost = pick((sum > 0) & (sum < 0x1p53), (x - (sum - 1)) / sum, 0);
  return __builtin_copysign(vector_log(sum) + lost, x);
}

INLINE float vector_pow(float x, float y) {
  const float size = fabsf(x);
  const double power = y * pick((size > 0) & (size < INFINITE), wide_log2(size), double(log_or_limit(size, 0.f)));
  const double t = pick(power < -160, -160, pick(power > 160, 160, power)), rounded = t + (0x1.8p52 + 1023);
  const double rest = horner((t - (rounded - (0x1.8p52 + 1023))) * LN2, 1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120,
                             1. / 720, 1. / 5040, 1. / 40320);
  const float magnitude =
      pick(((size == 1) & (y == y)) | (x == 1) | (y == 0), 1, float(rest * double_of(bits_of(rounded) << 52)));
  const bool whole = truncf(y) == y, odd = whole & (truncf(y / 2) * 2 != y);
  const float result = pick(odd, __builtin_copysignf(magnitude, x), magnitude);
  return pick((x < 0) & (size < INFINITE) & !whole, NOT_A_NUMBER, result);
}

// sin(x + 2 pi phase) for any x that is not negative. 1 / 2 pi is cut into pieces of 29 bits, whose products with x are
// exact. Those that give whole turns are skipped; the two that follow and all the rest give what is left of a turn.
INLINE float sine(float x, double phase) {
  const double wide = x;
  const auto by_size = [wide](double a, double b, double c, double d) __attribute__((always_inline)) {
    return pick(wide < 0x1p81, pick(wide < 0x1p52, a, b), pick(wide < 0x1p110, c, d));
  };
  const double first = wide * by_size(0x1.45f306cp-3, 0x1.c9c882ap-31, 0x1.4fe13a8p-61, 0x1.f47d4d3p-88);
  const double second = wide * by_size(0x1.c9c882ap-31, 0x1.4fe13a8p-61, 0x1.f47d4d3p-88, 0x1.dc0db62p-118);
  const double rest =
      by_size(0x1.4fe13abe8fa9ap-61, 0x1.f47d4d377036ep-88, 0x1.dc0db6295993cp-118, 0x1.2b3278872084p-147);
  const double high = first - rint(first) + phase, halves = mul_add(high + second, 2., 0x1.8p52);
  const double turn = mul_add(wide, rest, mul_add(halves - 0x1.8p52, -0.5, high) + second);
  const double result =
      turn * horner(turn * turn, 6.28318527379, -41.3416774784, 81.6022312425, -76.5749921761, 39.7109180973);
  return double_of(bits_of(result) ^ bits_of(halves) << 63);
}

INLINE float vector_sin(float x) { return float_of(bits_of(sine(fabsf(x), 0)) ^ (bits_of(x) & 0x80000000)); }
INLINE float vector_cos(float x) { return sine(fabsf(x), 0.25); }
INLINE float vector_tan(float x) { return vector_sin(x) / vector_cos(x); }

// The rarer functions go through double, where plain formulas neither overflow nor lose digits that matter.

INLINE float vector_sinh(float x) {
  const double growth = vector_expm1(double(pick(fabsf(x) > 100, 100, fabsf(x))));
  return __builtin_copysignf((growth + growth / (growth + 1)) / 2, x);
}

INLINE float vector_cosh(float x) {
  const double power = vector_exp(double(fabsf(x)));
  return (power + 1 / power) / 2;
}

// The logarithm of x + sqrt(x * x + 1), which is its own argument where that sum would round x away.
INLINE float vector_asinh(float x) {
  const double size = fabsf(x);
  return __builtin_copysignf(pick(size < 0x1p-13, size, vector_log(size + sqrt(size * size + 1))), x);
}

INLINE float vector_acosh(float x) { return pick(x < 1, NOT_A_NUMBER, float(vector_log(x + sqrt(double(x) * x - 1)))); }

INLINE float vector_atanh(float x) {
  const double size = fabsf(x);
  return __builtin_copysignf(pick(size < 0x1p-13, size, vector_log((1 + size) / (1 - size)) / 2), x);
}

INLINE float vector_hypot(float x, float y) {
  const float length = sqrt(double(x) * x + double(y) * y);
  return pick((fabsf(x) == INFINITE) | (fabsf(y) == INFINITE), INFINITE, length);
}

INLINE float vector_atan2(float y, float x) {
  constexpr double PI = 3.141592653589793;
  const double across = fabsf(x), up = fabsf(y);
  const bool steep = up > across;
  const double low = pick(steep, across, up), high = pick(steep, up, across);
  // Beyond an eighth of pi, the angle is measured from the diagonal.
  const bool diagonal = low > high * 0.41421356, level = (low == high) | ((low == 0) & (high > 0));
  const double t = pick(level, 0, pick(diagonal, low - high, low) / pick(diagonal, low + high, high));
  const double series = horner(t * t, 1., -1. / 3, 1. / 5, -1. / 7, 1. / 9, -1. / 11, 1. / 13, -1. / 15, 1. / 17);
  const double octant = mul_add(t, series, pick(diagonal | (level & (low == INFINITE)), PI / 4, 0));
  const double quadrant = pick(steep, PI / 2 - octant, octant);
  return __builtin_copysignf(pick(__builtin_copysign(1., double(x)) < 0, PI - quadrant, quadrant), y);
}

INLINE float vector_atan(float x) { return vector_atan2(x, 1); }
INLINE float vector_asin(float x) { return vector_atan2(x, sqrtf(1 - double(x) * x)); }
INLINE float vector_acos(float x) { return vector_atan2(sqrtf(1 - double(x) * x), x); }

INLINE float vector_fmod(float x, float y) {
#ifdef __FP_FAST_FMAF
  // Each step is exact, and takes 51 bits off a quotient of at most 277.
  const double divisor = fabsf(y), inverse = 1 / divisor;
  double rest = fabsf(x);
#pragma GCC unroll 6
  for (int step = 0; step < 6; step++) rest = mul_add(rint(rest * inverse), -divisor, rest);
  return pick(fabsf(x) < fabsf(y), x, __builtin_copysignf(pick(rest < 0, rest + divisor, rest), x));
#else
  return fmodf(x, y);
#endif
}
