// The operator watcher: RecordFunction callbacks that keep each thread's calls where the debugger
// can read them, and stop only for what it has asked for. One build serves every torch.
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "../nan/check.h"
#include "condition.h"
#include "journal.h"
#include "kernels.h"
#include "places.h"
#include "torch.h"

namespace torchdbg {

Control torchdbg_control;
Setup setup;

// The debugger keeps a trap here. Without one, this does nothing.
extern "C" __attribute__((visibility("default"), noinline)) void torchdbg_stop() {
  asm volatile("" ::: "memory");
}

namespace {

auto& control = torchdbg_control;
uint64_t handles[2];
pthread_key_t thread_key;

// The engine labels its own work around each node so.
constexpr char kEngine[] = "autograd::engine::";
constexpr ptrdiff_t kNearOnStack = 1 << 16;

Thread* this_thread() { return static_cast<Thread*>(pthread_getspecific(thread_key)); }

Thread* claim_thread() {
  Thread* thread = control.threads;
  for (; thread; thread = thread->next) {
    uint64_t nobody = 0;
    if (thread->ident.compare_exchange_strong(nobody, pthread_self())) break;
  }
  if (!thread && (thread = static_cast<Thread*>(std::calloc(1, sizeof(Thread))))) {
    thread->ident = pthread_self();
    thread->next = control.threads;
    while (!control.threads.compare_exchange_weak(thread->next, thread)) continue;
  }
  pthread_setspecific(thread_key, thread);
  return thread;
}

void release_thread(void* record) {
  auto* thread = static_cast<Thread*>(record);
  thread->depth = thread->value_count = thread->character_count = 0;
  thread->ident = 0;
}

void after_fork() {
  control.orders = nullptr;
  control.step_thread = 0;
  for (Thread* each = control.threads; each; each = each->next) {
    if (each != this_thread()) release_thread(each);
  }
}

bool is_stepped(const Thread& thread, Event event) {
  return control.step_thread == thread.ident && control.step_events & event;
}

void stop_for(Thread& thread, uint64_t events) {
  if (!events) return;
  thread.events = events;
  torchdbg_stop();
  thread.events = thread.hit_count = 0;
}

uint64_t check_breakpoints(Thread& thread, const Call& call, const Orders& orders) {
  for (size_t index = 0; index < orders.breakpoint_count; ++index) {
    const Breakpoint& each = orders.breakpoints[index];
    if (std::strcmp(each.name, call.name)) continue;
    if (each.overload && std::strcmp(each.overload, overload_of(call))) continue;
    const int64_t hits = ++control.calls[each.number % kCounters];
    const auto verdict =
        each.condition ? judge(*each.condition, thread, call, hits) : Verdict::kTrue;
    if (verdict != Verdict::kFalse && thread.hit_count < kMostHits) {
      thread.hits[thread.hit_count++] = verdict == Verdict::kTrue ? each.number : -each.number;
    }
  }
  return thread.hit_count ? +kBreakpoint : 0;
}

uint64_t checksum(const char* start, size_t size) {
  uint64_t sum = 1;
  for (size_t offset = 0; offset < size; offset += 8) {
    uint64_t word = 0;
    std::memcpy(&word, start + offset, std::min<size_t>(8, size - offset));
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    sum ^= sum >> 32;
  }
  return sum;
}

// Only a call that is given the storage looks at it, which is then sure to be alive.
uint64_t check_watches(const Thread& thread, const Call& call, const Orders& orders) {
  uint64_t events = 0;
  for (Watch* each = orders.watches; each < orders.watches + orders.watch_count; ++each) {
    const auto holds_it = [&](const Value& value) {
      return value.kind == Kind::kTensor &&
             field<const char*>(value.pointer, setup.storage) == each->storage;
    };
    if (!std::any_of(thread.values + call.first_value, thread.values + thread.value_count,
                     holds_it))
      continue;
    const auto data = field<const char*>(each->storage, setup.storage_data);
    const auto size = field<int64_t>(each->storage, setup.storage_bytes);
    const bool has_moved = each->start < data || each->start + each->size > data + size;
    const uint64_t sum = has_moved ? ~each->checksum : checksum(each->start, each->size);
    if (sum != each->checksum) events = kWatch;
    each->checksum = sum;
  }
  return events;
}

// The GIL is taken only where Python has just had it. Elsewhere a kernel may hold a lock that the
// GIL's holder wants.
void find_place(Call& call, const Thread& thread) {
  const Call* parent = thread.depth ? &call - 1 : nullptr;
  call.python_entry = python_entry();
  if (call.scope == Scope::kBackward) {
    call.place = place_of_node(field<uint64_t>(call.record, setup.record_forward_thread),
                               field<uint64_t>(call.record, setup.record_sequence));
    return;
  }
  call.is_from_python = !parent || parent->python_entry != call.python_entry;
  call.place = call.is_from_python ? nullptr : parent->place;
  if (!is_only_checking()) place_of(thread, call);
  call.next_node = torch.next_node();
}

bool is_on_stack(const char* object) {
  const ptrdiff_t distance = object - static_cast<const char*>(__builtin_frame_address(0));
  return distance >= 0 && distance <= kNearOnStack;
}

void start(const char* record, Scope scope) {
  if (control.is_retired) {
    std::for_each(handles, handles + 2, torch.disable_callback);
    return;
  }
  // One on the heap is a user's label, which can end at any time and on any thread.
  if (!is_on_stack(record)) return;
  Thread* thread = this_thread();
  if (!thread && !(thread = claim_thread())) return;

  const char* name = torch.name(record);
  if (!std::strncmp(name, kEngine, sizeof kEngine - 1)) scope = Scope::kBackward;
  const char* schema = field<const char*>(record, setup.record_name);
  if (schema == name) schema = nullptr;
  if (is_only_checking() && schema && note_inner(*thread, name, schema)) return;
  const auto inputs = field<const char*>(record, setup.record_inputs);
  const auto given = field<size_t>(record, setup.record_inputs + 8);
  // A boxed call shows its caller's whole stack of values.
  const size_t count = schema ? torch.input_count(record) : given;
  if (thread->depth == kMostCalls || thread->value_count + count > kMostValues) return;

  Call& call = thread->calls[thread->depth];
  call = {record,
          name,
          schema,
          nullptr,
          schema || scope == Scope::kBackward ? scope : Scope::kFunction,
          false,
          uint32_t(thread->value_count),
          uint32_t(count <= given ? count : 0),
          uint32_t(thread->character_count),
          false,
          0,
          0};
  keep_values(*thread, inputs + given * kIValueSize, call.argument_count);
  find_place(call, *thread);
  std::atomic_signal_fence(std::memory_order_release);
  ++thread->depth;

  if (!is_only_checking()) note_start(*thread, call);
  const bool can_step = call.scope == Scope::kOperator && !(call.place && call.place->is_importing);
  uint64_t events = can_step && is_stepped(*thread, kStart) ? +kStart : 0;
  if (const Orders* orders = control.orders) {
    events |= check_breakpoints(*thread, call, *orders) | check_watches(*thread, call, *orders);
  }
  if (is_checking()) events |= check_start(*thread, call, count && !is_on_stack(inputs));
  stop_for(*thread, events);
}

template <Scope scope>
void** on_start(void** context, const char* record) {
  const int saved_errno = errno;
  start(record, scope);
  errno = saved_errno;
  *context = nullptr;
  return context;
}

void on_end(const char* record, void*) {
  Thread* thread = this_thread();
  if (!thread || !thread->depth || thread->calls[thread->depth - 1].record != record) return;
  const int saved_errno = errno;
  Call& call = thread->calls[thread->depth - 1];
  const bool has_made_nodes = call.is_from_python && torch.next_node() != call.next_node;
  if (has_made_nodes) remember_nodes(call.next_node, place_of(*thread, call));
  if (has_made_nodes && thread->checking) note_forward(*thread);

  const Orders* orders = control.orders;
  // A node may have freed its arguments, and leaves all writing to operators.
  uint64_t events = orders && call.schema ? check_watches(*thread, call, *orders) : 0;
  if (thread->checking) events |= check_end(*thread, call);
  if (is_stepped(*thread, kEnd) && thread->depth == control.step_depth) events |= kEnd;
  if (events || call.is_traced) {
    const auto begin = field<const char*>(record, setup.record_outputs);
    const auto end = field<const char*>(record, setup.record_outputs + 8);
    thread->first_result = thread->value_count;
    thread->result_count =
        std::min({static_cast<size_t>(end - begin) / kIValueSize, torch.output_count(record),
                  kMostValues - thread->value_count});
    keep_values(*thread, end, thread->result_count);
    if (events && begin == end && torch.output_count(record) && call.schema) events |= kThrown;
    note_end(*thread, call);
    stop_for(*thread, events ? events | kEnding : 0);
  }
  --thread->depth;
  std::atomic_signal_fence(std::memory_order_release);
  thread->value_count = call.first_value;
  thread->character_count = call.first_character;
  errno = saved_errno;
}

uint64_t add_callback(int scope, void** (*on_start)(void**, const char*)) {
  Callback callback{on_start, on_end};
  callback.scopes[scope] = true;
  return torch.add_callback(callback);
}

}  // namespace

// `text` has the numbers of Setup, then a space and the session's folder. Returns 0 on failure.
extern "C" __attribute__((visibility("default"))) long torchdbg_watch(const char* text) {
  static std::atomic<bool> has_begun;
  control.is_retired = false;
  if (has_begun.exchange(true)) {
    if (handles[1]) std::for_each(handles, handles + 2, torch.enable_callback);
    return handles[1] != 0;
  }
  int64_t numbers[sizeof setup / sizeof(int64_t)];
  char* rest = const_cast<char*>(text);
  for (auto& number : numbers) number = std::strtol(rest, &rest, 10);
  std::memcpy(&setup, numbers, sizeof setup);
  if (*rest != ' ' || !torch.find() || !open_journal(rest + 1)) return 0;
  if (pthread_key_create(&thread_key, release_thread)) return 0;
  pthread_atfork(nullptr, nullptr, after_fork);
  find_python();
  prepare_check();
  watch_kernels([](uint64_t offset) {
    if (control.is_retired) return;
    note_inner_kernel(this_thread(), offset);
    if (!is_only_checking()) note_kernel(this_thread(), offset);
  });
  handles[0] = add_callback(0, on_start<Scope::kOperator>);
  handles[1] = add_callback(1, on_start<Scope::kBackward>);
  return 1;
}

}  // namespace torchdbg
