#include "journal.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <initializer_list>

#include "text.h"
#include "torch.h"

namespace torchdbg {
namespace {

Text trace_path;
std::atomic<int64_t> traced;
thread_local Text pending;

template <typename Name>
void count(uint64_t hash, Name write_name) {
  for (size_t step = 0; step < 64; ++step) {
    Tally& slot = torchdbg_control.tally[(hash + step) % kTallySlots];
    uint64_t owner = slot.hash.load(std::memory_order_relaxed);
    if (!owner && slot.hash.compare_exchange_strong(owner, hash)) {
      write_name(slot.name, sizeof slot.name);
    } else if (owner != hash) {
      continue;
    }
    auto& counter = torchdbg_control.is_left_out ? slot.in_others : slot.in_chosen;
    counter.fetch_add(1, std::memory_order_relaxed);
    return;
  }
}

void add_string(const char* text) { pending.add_quoted(text); }

void add_number(const char* before, int64_t number) {
  pending.add(before);
  pending.add_number(number);
}

void add_values(const Value* value, size_t count);

// As [kind, what it holds]. A real goes as its bits, since JSON has no NaN.
void add_value(const Value& value) {
  add_number("[", static_cast<int>(value.kind));
  pending.add(",");
  if (value.kind == Kind::kTensor) {
    const char* tensor = value.pointer;
    const int64_t* sizes = sizes_of(tensor);
    add_string(class_of(tensor));
    add_number(",", field<uint8_t>(tensor, setup.dtype));
    add_number(",", field<uint16_t>(tensor, setup.device));
    pending.add(sizes ? ",[" : ",null");
    for (int64_t dim = 0; sizes && dim < field<int64_t>(tensor, setup.ndim); ++dim) {
      add_number(dim ? "," : "", sizes[dim]);
    }
    pending.add(sizes ? "]" : "");
  } else if (value.kind == Kind::kList || value.kind == Kind::kComplex) {
    add_values(&value + 1, value.count);
    add_number(",", value.kind == Kind::kList ? value.integer : 2);
  } else if (value.kind == Kind::kString) {
    add_string(value.pointer);
  } else {
    pending.add_number(value.integer);
  }
  pending.add("]");
}

void add_values(const Value* value, size_t count) {
  pending.add("[");
  for (size_t index = 0; index < count; ++index, value += value->span) {
    pending.add(index ? "," : "");
    add_value(*value);
  }
  pending.add("]");
}

void begin_line(const char* event) {
  pending.add("[");
  add_string(event);
  add_number(",", getpid());
  add_number(",", syscall(SYS_gettid));
  pending.add(",");
}

// A descriptor that stayed open could be closed by the script, and become one of its own files.
void flush() {
  const int file = open(trace_path.data, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0 || write(file, pending.data, pending.size) != static_cast<ssize_t>(pending.size)) {
    traced = setup.trace_limit;
  }
  if (file >= 0) close(file);
  pending.cut(0);
}

void trace_start(const Thread& thread, const Call& call) {
  begin_line("start");
  pending.add_number(static_cast<int>(call.scope));
  for (const char* text : {call.name, overload_of(call)}) pending.add(","), add_string(text);
  pending.add(",[");
  for (size_t index = 0; call.schema && index < call.argument_count; ++index) {
    pending.add(index ? "," : "");
    add_string(argument_name(call, index));
  }
  pending.add("],");
  add_values(thread.values + call.first_value, call.argument_count);
  if (const Place* place = call.place) {
    add_number(",", place->line);
    for (const char* text : {place->file, place->function, place->module, place->module_type}) {
      pending.add(","), add_string(text);
    }
  }
  pending.add("]\n");
}

}  // namespace

bool open_journal(const char* folder) {
  trace_path.add(folder);
  trace_path.add("/tally");
  const int file = *folder ? open(trace_path.data, O_RDWR | O_CLOEXEC) : -1;
  void* tally = mmap(nullptr, kTallySlots * sizeof(Tally), PROT_READ | PROT_WRITE,
                     file < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED, file, 0);
  if (file >= 0) close(file);
  trace_path.cut(std::strlen(folder));
  trace_path.add("/trace");
  torchdbg_control.tally = static_cast<Tally*>(tally);
  return tally != MAP_FAILED;
}

void note_start(const Thread& thread, Call& call) {
  const char* overload = overload_of(call);
  count(hash_of(call.name, hash_of(overload)) | 1, [&](char* name, size_t size) {
    std::snprintf(name, size, "%s%s%s", call.name, *overload ? "." : "", overload);
  });
  if (!setup.trace_limit) return;
  // The limit cuts between trees, never inside one.
  const bool is_root = thread.depth == 1;
  const bool is_wanted = traced < setup.trace_limit && !(call.place && call.place->is_importing);
  call.is_traced = is_root ? is_wanted : (&call)[-1].is_traced;
  if (call.is_traced) {
    ++traced;
    trace_start(thread, call);
    if (is_root || call.is_from_python || pending.size > 1 << 16) flush();
  }
}

void note_end(const Thread& thread, const Call& call) {
  if (!call.is_traced) return;
  begin_line("end");
  add_values(thread.values + thread.first_result, thread.result_count);
  pending.add("]\n");
  if (thread.depth == 1) flush();
}

void note_kernel(const Thread* thread, uint64_t offset) {
  count(offset * 0x9e3779b97f4a7c15 | 1,
        [&](char* name, size_t size) { std::snprintf(name, size, "@%lx", offset); });
  if (thread && thread->depth && thread->calls[thread->depth - 1].is_traced) {
    begin_line("kernel");
    pending.add_number(offset);
    pending.add("]\n");
  }
}

}  // namespace torchdbg
