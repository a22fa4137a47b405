// What every generated C++ unit starts with. It includes nothing, as headers are most of a small unit's build time.

using u8 = __UINT8_TYPE__;
using i8 = __INT8_TYPE__;
using i16 = __INT16_TYPE__;
using i32 = __INT32_TYPE__;
using u32 = __UINT32_TYPE__;
using i64 = __INT64_TYPE__;
using u64 = __UINT64_TYPE__;
// The 16-bit floats are only loaded, selected, converted and stored, so their bits will do.
using fp16 = __UINT16_TYPE__;
using bf16 = __UINT16_TYPE__;
using fp8e4nv = u8;
using fp8e5 = u8;

// One of a kernel's packed arguments: an address, a size or the number of threads.
struct Word {
  i64 bits;
  template <class T> operator T() const { return (T)bits; }
};

#define INLINE static inline __attribute__((always_inline))

INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 greater(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 clamp_index(i64 i, i64 size) { return i < 0 ? 0 : lesser(i, size - 1); }
INLINE u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }
INLINE float float_of(u32 x) { return __builtin_bit_cast(float, x); }
INLINE u64 bits_of(double x) { return __builtin_bit_cast(u64, x); }
INLINE double double_of(u64 x) { return __builtin_bit_cast(double, x); }

// A selection by bits. The empty statement hides where they come from, or the compiler would select by that again.
INLINE i64 all_ones(bool condition) {
  i64 ones = -i64(condition);
  asm("" : "+r"(ones));
  return ones;
}

template <class Bits, class T> INLINE T blend(Bits ones, T a, T b) {
  return __builtin_bit_cast(T, Bits((__builtin_bit_cast(Bits, a) & ones) | (__builtin_bit_cast(Bits, b) & ~ones)));
}

// What a row of loads reads in place of memory when its mask is off.
template <class T, int N> static T zeros[N];

// The conversions have no branches, so that loops over them vectorise. They round to nearest, ties to even.

INLINE float from_bf16(bf16 x) { return float_of(u32(x) << 16); }

// For the result of arithmetic on bf16 values. If that is a NaN its low half is 0, so no carry can spoil it.
INLINE float round_tame_bf16(float x) { return float_of((bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) & 0xffff0000); }
INLINE float round_bf16(float x) { return x != x ? __builtin_nanf("") : round_tame_bf16(x); }
INLINE float round_exact_bf16(float x) { return x; }
INLINE bf16 to_exact_bf16(float x) { return bits_of(x) >> 16; }
INLINE bf16 to_tame_bf16(float x) { return bits_of(round_tame_bf16(x)) >> 16; }
INLINE bf16 to_bf16(float x) { return bits_of(round_bf16(x)) >> 16; }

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

// As `to_fp16`. `overflow` is the code for what is too large.
template <int FRACTION, int BIAS> INLINE u8 to_fp8(float x, u32 overflow) {
  constexpr int cut = 23 - FRACTION;
  const u32 sign = bits_of(x) >> 24 & 0x80, rest = bits_of(x) & 0x7fffffff;
  const u32 normal = (rest - ((127 - BIAS) << 23) + (1 << (cut - 1)) - 1 + (rest >> cut & 1)) >> cut;
  const u32 addend = (128 - BIAS + cut) << 23;
  const u32 subnormal = bits_of(float_of(rest) + float_of(addend)) - addend;
  const u32 finite = rest >= (128 - BIAS) << 23 ? normal : subnormal;
  return sign | (x != x ? 0x7f : finite < overflow ? finite : overflow);
}

INLINE fp8e5 to_fp8e5(float x) { return to_fp8<2, 15>(x, 0x7c); }
INLINE fp8e4nv to_fp8e4nv(float x) { return to_fp8<3, 7>(x, 0x7f); }
INLINE fp8e4nv to_saturated_fp8e4nv(float x) { return to_fp8<3, 7>(x, 0x7e); }

INLINE float round_fp16(float x) {
  // Adding 2^13 times the leading bit pushes out all that fp16 cannot hold. The scaling makes 65536 and more infinite.
  const u32 exponent = bits_of(x) & 0x7f800000, least = bits_of(0x1p-14f), most = bits_of(0x1p16f);
  const u32 raised = exponent < least ? least : exponent;
  const float pusher = float_of((raised > most ? most : raised) + (13 << 23));
  return __builtin_copysignf((__builtin_fabsf(x) + pusher - pusher) * 0x1p112f * 0x1p-112f, x);
}

// Runs of elements that are prepared outside a loop, by instructions which the compiler would not choose inside it.

template <class T, int N> struct Vector {
  typedef T type __attribute__((vector_size(N * sizeof(T)), aligned(1), may_alias));
};
template <class T, int N> using vector = typename Vector<T, N>::type;

INLINE void widen_fp16(float* to, const fp16* from, i64 count) {
  i64 i = 0;
#ifdef __AVX512F__
  for (; i < (count & -16); i += 16)
    *(vector<float, 16>*)(to + i) =
        __builtin_ia32_vcvtph2ps512_mask(*(vector<i16, 16>*)(from + i), vector<float, 16>{}, -1, 4);
#endif
#ifdef __F16C__
  for (; i < (count & -8); i += 8)
    *(vector<float, 8>*)(to + i) = __builtin_ia32_vcvtph2ps256(*(vector<i16, 8>*)(from + i));
  for (; i < count; i++) to[i] = __builtin_ia32_vcvtph2ps(vector<i16, 8>{i16(from[i])})[0];
#else
  for (; i < count; i++) to[i] = from_fp16(from[i]);
#endif
}

INLINE void narrow_fp16(fp16* to, const float* from, i64 count) {
  i64 i = 0;
#ifdef __AVX512F__
  for (; i < (count & -16); i += 16)
    *(vector<i16, 16>*)(to + i) =
        __builtin_ia32_vcvtps2ph512_mask(*(vector<float, 16>*)(from + i), 0, vector<i16, 16>{}, -1);
#endif
#ifdef __F16C__
  for (; i < (count & -8); i += 8)
    *(vector<i16, 8>*)(to + i) = __builtin_ia32_vcvtps2ph256(*(vector<float, 8>*)(from + i), 0);
  for (; i < count; i++) to[i] = __builtin_ia32_vcvtps2ph(vector<float, 4>{from[i]}, 0)[0];
#else
  for (; i < count; i++) to[i] = to_fp16(from[i]);
#endif
}

template <int FIRST, int N, class V, int... I> INLINE V interleave(V a, V b) {
  if constexpr (sizeof...(I) >= N) return __builtin_shuffle(a, b, decltype(a == b){I...});
  else return interleave<FIRST + 1, N, V, I..., FIRST, FIRST + N>(a, b);
}

// Interleaving N vectors of N elements log N times transposes them.
template <int N, class T> INLINE void transpose_square(T* to, i64 to_stride, const T* from, i64 from_stride) {
  typedef T Line __attribute__((vector_size(N * sizeof(T))));
  Line lines[N], mixed[N];
  for (int i = 0; i < N; i++) lines[i] = *(vector<T, N>*)(from + i * from_stride);
#pragma GCC unroll 4
  for (int round = 1; round < N; round *= 2) {
    for (int i = 0; i < N / 2; i++) {
      mixed[2 * i] = interleave<0, N>(lines[i], lines[i + N / 2]);
      mixed[2 * i + 1] = interleave<N / 2, N>(lines[i], lines[i + N / 2]);
    }
    for (int i = 0; i < N; i++) lines[i] = mixed[i];
  }
  for (int i = 0; i < N; i++) *(vector<T, N>*)(to + i * to_stride) = lines[i];
}

// to[row][column] = from[row + column * stride]. The last squares overlap their neighbours.
template <class T, int WIDTH> static void transpose(T (*to)[WIDTH], const T* from, i64 stride, i64 rows, i64 columns) {
  constexpr int N = 16 / sizeof(T);
  const int step = rows < N || columns < N ? 1 : N;
  for (i64 j = 0; j < columns; j += step)
    for (i64 i = 0; i < rows; i += step) {
      const i64 row = lesser(i, rows - step), column = lesser(j, columns - step);
      if (step == 1) to[row][column] = from[row + column * stride];
      else transpose_square<N>(to[row] + column, WIDTH, from + row + column * stride, stride);
    }
}
