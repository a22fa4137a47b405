// How generated C++ moves memory: prefetches, streaming stores, transposed tiles and gathers. This follows prelude.h.

#if defined(__AVX512BW__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX2__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif
constexpr int LINE_BYTES = 64;

// A prefetch never faults, so these may run past the end of a buffer.
template <int LOCALITY = 3, class T> INLINE void prefetch(const T* first, i64 count) {
  for (i64 i = 0; i < count; i += LINE_BYTES / sizeof(T)) __builtin_prefetch(first + i, 0, LOCALITY);
}

// Into the second level of the cache.
template <class T> INLINE void prefetch_far(const T* first, i64 count) { prefetch<2>(first, count); }

template <class T> INLINE void stream(T* to, const T* from, i64 count) {
  i64 i = 0;
#ifdef __SSE2__
  constexpr int N = VECTOR_BYTES / sizeof(T);
  if (u64(to) % LINE_BYTES == 0)
    for (; i < (count & -N); i += N) {
      const auto bits = *(const vector<long long, VECTOR_BYTES / 8>*)(from + i);
      typedef long long Bits __attribute__((vector_size(VECTOR_BYTES)));
#if defined(__AVX512BW__)
      __builtin_ia32_movntdq512((Bits*)(to + i), bits);
#elif defined(__AVX2__)
      __builtin_ia32_movntdq256((Bits*)(to + i), bits);
#else
      __builtin_ia32_movntdq((Bits*)(to + i), bits);
#endif
    }
#endif
  for (; i < count; i++) to[i] = from[i];
}

// Other threads see streaming stores only after this.
INLINE void finish_streams() {
#ifdef __SSE2__
  __builtin_ia32_sfence();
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

// to[row * to_stride + column] = from[row + column * from_stride], in the largest squares that fit. The last ones
// overlap their neighbours.
template <int N, class T> __attribute__((noinline))
static void transpose(T* to, i64 to_stride, const T* from, i64 from_stride, i64 rows, i64 columns, i64 ahead) {
  if (rows < N || columns < N) {
    if constexpr (N > 1) transpose<N / 4 ? N / 4 : 1>(to, to_stride, from, from_stride, rows, columns, 0);
    return;
  }
  for (i64 j = 0; j < columns; j += N)
    for (i64 i = 0; i < rows; i += N) {
      const i64 row = lesser(i, rows - N), column = lesser(j, columns - N);
      const T* square = from + row + column * from_stride;
      if (ahead)
        for (int k = 0; k < N; k++) __builtin_prefetch(square + k * from_stride + ahead, 0, 2);
      if constexpr (N == 1) to[row * to_stride + column] = *square;
      else transpose_square<N>(to + row * to_stride + column, to_stride, square, from_stride);
    }
}

// Before AVX-512, shuffles across 16 bytes are slow.
template <class T> constexpr int SQUARE = VECTOR_BYTES < 64 ? 16 / sizeof(T) : sizeof(T) == 8 ? 8 : 16;

// tile[row][lane] is memory[row + lane * stride]. The next tile's memory is `ahead` of this one's.
template <class T, int WIDTH>
INLINE void load_transposed(T (*tile)[WIDTH], const T* memory, i64 stride, i64 rows, i64 lanes, i64 ahead) {
  transpose<SQUARE<T>>(*tile, WIDTH, memory, stride, rows, lanes, ahead);
}

template <class T, int WIDTH>
INLINE void store_transposed(T (*tile)[WIDTH], T* memory, i64 stride, i64 rows, i64 lanes, i64 ahead) {
  transpose<SQUARE<T>>(memory, stride, *tile, WIDTH, lanes, rows, 0);
  for (i64 lane = 0; ahead && lane < lanes; lane++) prefetch_far(memory + lane * stride + ahead, rows);
}

// The second vector starts at the first one's last element, so that it ends at the last element that is wanted.
template <int N, class V, int... I> INLINE V even_elements(V a, V b) {
  constexpr int NEXT = 2 * sizeof...(I);
  if constexpr (sizeof...(I) == N) return __builtin_shuffle(a, b, decltype(a == b){I...});
  else return even_elements<N, V, I..., (NEXT < N ? NEXT : NEXT + 1)>(a, b);
}

// to[i] = from[2 * i], in the longest vectors that fit. The last one overlaps its neighbour.
template <class T, int N = SQUARE<T>> INLINE void load_alternating(T* to, const T* from, i64 count) {
  if constexpr (N < 4) {
    for (i64 i = 0; i < count; i++) to[i] = from[2 * i];
  } else if (count < N) {
    load_alternating<T, N / 2>(to, from, count);
  } else {
    typedef T Line __attribute__((vector_size(N * sizeof(T))));
    for (i64 i = 0; i < count; i += N) {
      const i64 first = lesser(i, count - N);
      const Line low = *(vector<T, N>*)(from + 2 * first), high = *(vector<T, N>*)(from + 2 * first + N - 1);
      *(vector<T, N>*)(to + first) = even_elements<N>(low, high);
    }
  }
}

// The 16 elements at `base + offsets[i]` by one shuffle, if they lie within 32 of each other, as in a resized row.
template <class T, class Offset>
INLINE bool gather_nearby(T* to, const T* buffer, i64 size, i64 base, const Offset* offsets) {
#ifdef __AVX512BW__
  if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
    const i64 first = lesser(base + lesser(offsets[0], offsets[15]), size - 32);
    const Offset origin = first - base;
    alignas(64) i32 places[16];
#pragma omp simd
    for (int i = 0; i < 16; i++) {
      const Offset place = offsets[i] - origin;
      places[i] = sizeof(Offset) == 4 || u64(place) < 32 ? i32(place) : 32;
    }
    typedef T Line __attribute__((vector_size(16 * sizeof(T))));
    const auto wanted = *(vector<i32, 16>*)places;
    if (first < 0 || __builtin_ia32_ptestmd512(wanted, vector<i32, 16>{} + ~31, -1)) return false;
    const Line low = *(vector<T, 16>*)(buffer + first), high = *(vector<T, 16>*)(buffer + first + 16);
    *(vector<T, 16>*)to = __builtin_shuffle(low, high, __builtin_convertvector(wanted, decltype(low == high)));
    return true;
  }
#endif
  return false;
}

// to[i] = buffer[base + offsets[i]], which may also read any of the buffer's first `size` elements. Scalar copies
// stand in for the gather instructions, which are slow on many processors.
template <class T, class Offset> __attribute__((noinline))
static void gather(T* __restrict to, const T* buffer, i64 size, i64 base, const Offset* offsets, i64 count) {
  i64 i = 0;
  for (; count >= 16 && i < count; i += 16) {
    const i64 first = lesser(i, count - 16);
    if (!gather_nearby(to + first, buffer, size, base, offsets + first)) break;
  }
#pragma GCC unroll 4
  for (; i < count; i++) to[i] = *(const volatile T*)(buffer + base + offsets[i]);
}
