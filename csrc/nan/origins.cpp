#include "origins.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace torchdbg {
namespace {

// No storage is kept alive, so a mark can outlast its own. It counts only for values that are
// found to be there, in a storage with the same address, memory and size.
struct Mark {
  std::atomic<const char*> storage;
  const char* memory;
  int64_t size;
  unsigned kinds;
  bool is_mixed;
  Origin* origin;
  uint64_t made, used;
};

constexpr size_t kRows = 2039, kWays = 4;
Mark marks[kRows][kWays];
std::atomic<uint64_t> count;
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

Mark* row_of(const char* storage) { return marks[reinterpret_cast<uintptr_t>(storage) % kRows]; }

Mark* find(const char* storage) {
  for (Mark *each = row_of(storage), *end = each + kWays; storage && each < end; ++each) {
    if (each->storage.load(std::memory_order_relaxed) == storage) return each;
  }
  return nullptr;
}

Mark* find_current(const View& view) {
  Mark* found = find(view.storage);
  return found && found->memory == view.memory && found->size == view.memory_size ? found : nullptr;
}

void release(Origin* origin) {
  if (!origin || --origin->references) return;
  release(origin->parent);
  std::free(origin->json.data);
  std::free(origin);
}

void clear(Mark& old) {
  old.storage = nullptr;
  old.used = 0;
  release(std::exchange(old.origin, nullptr));
}

}  // namespace

Held& Held::operator=(Held other) {
  std::swap(origin_, other.origin_);
  return *this;
}

Held::~Held() { release(origin_); }

Lock::Lock() { pthread_mutex_lock(&mutex); }
Lock::~Lock() { pthread_mutex_unlock(&mutex); }

void guard_forks() {
  const auto unlock = [] { pthread_mutex_unlock(&mutex); };
  pthread_atfork([] { pthread_mutex_lock(&mutex); }, unlock, unlock);
}

uint64_t mark_count() { return count.load(std::memory_order_relaxed); }

bool may_be_marked(const char* storage) { return mark_count() && find(storage); }

void mark(const View& view, unsigned kinds, const Source& source) {
  Source kept = source;
  // The rest of the storage keeps what it had.
  if (const Mark* old = view.fills_storage() ? nullptr : find_current(view)) {
    if (old->origin->cause > source.origin->cause) kept = {old->origin, old->is_mixed};
    kinds |= old->kinds;
  }
  Mark* row = row_of(view.storage);
  Mark* slot = find(view.storage);
  if (!slot) {
    slot = std::min_element(row, row + kWays, [](auto& a, auto& b) { return a.used < b.used; });
  }
  clear(*slot);
  slot->memory = view.memory, slot->size = view.memory_size;
  slot->kinds = kinds, slot->is_mixed = kept.is_mixed, slot->origin = kept.origin;
  ++slot->origin->references;
  slot->made = slot->used = ++count;
  slot->storage = view.storage;
}

void unmark(const char* storage) {
  if (Mark* old = find(storage)) clear(*old);
}

Source source_of(const View& view, unsigned kinds, uint64_t since) {
  Mark* found = find_current(view);
  if (!found || found->made <= since || kinds & ~found->kinds) return {};
  found->used = count;
  return {found->origin, found->is_mixed};
}

}  // namespace torchdbg
