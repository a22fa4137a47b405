// A caching allocator for large CPU tensors. malloc gives such blocks back to the system when they are freed, and the
// page faults of touching new ones take longer than most kernels do.

#include <c10/core/Allocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

namespace {

constexpr size_t MAX_IDLE_BYTES = size_t(1) << 30;
constexpr size_t HUGE_PAGE = 2 << 20;
constexpr unsigned SECONDS_PER_SWEEP = 2;

// The header before a tensor's data.
struct alignas(64) Block {
  size_t capacity, used;
  Block* older;
  bool stale;  // It was idle at the last sweep already.
};

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Block* newest_idle = nullptr;
size_t idle_bytes = 0, live_bytes = 0, peak_bytes = 0;
bool sweeping = false;

struct Lock {
  Lock() { pthread_mutex_lock(&mutex); }
  ~Lock() { pthread_mutex_unlock(&mutex); }
};

// Eight size classes to each power of two, so that a block also serves a dynamic size's neighbours.
size_t size_class(size_t bytes) {
  const size_t step = size_t(1) << (60 - __builtin_clzll(bytes | 8));
  return (bytes + step - 1) / step * step;
}

Block* take(Block*& link) {
  Block* block = link;
  link = block->older;
  idle_bytes -= block->capacity;
  return block;
}

// Keeps the newest idle blocks that are not stale and fit the limit.
void trim(size_t limit, bool drop_stale) {
  for (Block** link = &newest_idle; *link;) {
    if ((*link)->capacity > limit || (drop_stale && (*link)->stale)) {
      c10::free_cpu(take(*link));
    } else {
      limit -= (*link)->capacity;
      link = &(*link)->older;
    }
  }
}

// Runs for as long as there are idle blocks.
void* sweep(void*) {
  while (true) {
    sleep(SECONDS_PER_SWEEP);
    Lock lock;
    trim(MAX_IDLE_BYTES, true);
    for (Block* block = newest_idle; block; block = block->older) block->stale = true;
    if (!newest_idle) {
      sweeping = false;
      peak_bytes = live_bytes;
      return nullptr;
    }
  }
}

void report(Block* block, int64_t change) {
  c10::reportMemoryUsageToProfiler(block + 1, change, live_bytes, live_bytes + idle_bytes, c10::DeviceType::CPU);
}

void release(void* data) {
  Block* block = static_cast<Block*>(data) - 1;
  Lock lock;
  live_bytes -= block->capacity;
  idle_bytes += block->capacity;
  report(block, -int64_t(block->used));
  block->stale = false;
  block->older = newest_idle;
  newest_idle = block;
  pthread_t sweeper;
  if (!sweeping && pthread_create(&sweeper, nullptr, sweep, nullptr) == 0) {
    pthread_detach(sweeper);
    sweeping = true;
  }
  const size_t limit = sweeping ? std::min(MAX_IDLE_BYTES, 2 * peak_bytes) : 0;
  if (idle_bytes > limit) trim(limit, false);
}

Block* reuse(size_t capacity) {
  Lock lock;
  for (Block** link = &newest_idle; *link; link = &(*link)->older)
    if ((*link)->capacity == capacity) return take(*link);
  return nullptr;
}

Block* create(size_t capacity) {
  void* memory = c10::alloc_cpu(sizeof(Block) + capacity);
#ifdef MADV_HUGEPAGE
  const size_t first = (size_t(memory) + HUGE_PAGE - 1) & -HUGE_PAGE, end = (size_t(memory) + capacity) & -HUGE_PAGE;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
  return new (memory) Block{capacity};
}

struct Pool final : c10::Allocator {
  Pool() {
    // A child process has no sweeper, and must not inherit the mutex locked.
    pthread_atfork([] { pthread_mutex_lock(&mutex); }, [] { pthread_mutex_unlock(&mutex); }, [] {
      trim(0, false);
      sweeping = false;
      pthread_mutex_unlock(&mutex);
    });
  }

  c10::DataPtr allocate(size_t bytes) override {
    // `resize_` brings any size here. One that no block can have gets torch's own answer.
    if (int64_t(bytes) <= 0) return c10::GetAllocator(c10::DeviceType::CPU)->allocate(bytes);
    const size_t capacity = size_class(bytes);
    Block* block = reuse(capacity);
    if (!block) block = create(capacity);
    block->used = bytes;
    Lock lock;
    live_bytes += capacity;
    peak_bytes = std::max(peak_bytes, live_bytes);
    report(block, bytes);
    return {block + 1, block + 1, release, c10::DeviceType::CPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

// Never destroyed, because tensors may outlive static objects.
extern "C" c10::Allocator* solder_allocator() {
  static Pool* pool = new Pool;
  return pool;
}

extern "C" size_t solder_idle_bytes() {
  Lock lock;
  return idle_bytes;
}
