// What the debugger reads and writes in the target. Its twin is python/torchdbg/operators/wire.py.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace torchdbg {

// Offsets and tags that the probes found in this torch, and how this process is to be watched.
struct Setup {
  // For the NaN check. A flag is an offset and a mask, and what was not found is -1.
  int64_t storage_offset, refcount, autograd, grad_fn, coo_values, argument_alias, alias_is_write;
  int64_t requires_grad[2], dtypes[13];

  int64_t record_name, record_inputs, record_outputs, record_sequence, record_forward_thread;
  int64_t string_size, list_items, string_text, complex_value;
  int64_t tag_none, tag_tensor, tag_real, tag_complex, tag_integer, tag_bool, tag_string, tag_list,
      tag_device;
  int64_t storage, ndim, sizes, inline_dims, numel, dtype, device, custom_sizes, custom_sizes_mask;
  int64_t storage_data, storage_bytes, python_type, python_type_name, python_entry;
  int64_t trace_limit;
};

enum class Kind : uint16_t {
  kNone,
  kBool,
  kInteger,
  kReal,
  kComplex,
  kTensor,
  kString,
  kList,
  kDevice,
  kOther,
  kNoRoom,
};

// One argument or result. The items of a list follow it, and so do the parts of a complex number.
struct Value {
  Kind kind;
  uint16_t count;  // Items or characters that were kept.
  uint32_t span;   // Values that this one takes, with its items.
  union {
    int64_t integer;  // For a list, its true length.
    double real;
    const char* pointer;
  };
};

// The Python behind a call. These are never freed.
struct Place {
  const char* file;
  int64_t line;
  const char* function;
  const char* module;  // Null outside every module.
  const char* module_type;
  uint64_t is_importing;  // The line is an import, and the call is made by what it imports.
  uint64_t hash;
  Place* next;
};

enum class Scope : uint32_t { kOperator, kBackward, kFunction };

// An operator, an autograd node or a named function that has begun and not ended.
struct Call {
  const char* record;  // torch's RecordFunction, which lies on the thread's stack.
  const char* name;
  const char* schema;
  const Place* place;  // In backward, that of the forward call.
  Scope scope;
  uint32_t is_from_python;
  uint32_t first_value, argument_count;
  uint32_t first_character, is_traced;
  uint64_t python_entry;  // Changes whenever C++ enters the interpreter.
  uint64_t next_node;     // The sequence number that the next autograd node had at the start.
};

// kStart and kEnd are for a step. kEnding marks any stop that comes after the call has run, and
// kThrown one after it has raised an error.
enum Event : uint64_t {
  kStart = 1,
  kEnd = 2,
  kBreakpoint = 4,
  kWatch = 8,
  kEnding = 16,
  kThrown = 32,
  kNotFinite = 64
};

constexpr size_t kMostCalls = 256, kMostValues = 8192, kMostCharacters = 8192, kMostHits = 32;

struct Checking;

struct Thread {
  Thread* next;
  std::atomic<uint64_t> ident;  // 0 once the thread has ended.
  uint64_t depth;
  // Why the thread is in torchdbg_stop(). For breakpoints, a negative hit is an undecided one.
  uint64_t events, hit_count;
  int64_t hits[kMostHits];
  uint64_t first_result, result_count;
  uint64_t value_count, character_count;
  Call calls[kMostCalls];
  Value values[kMostValues];
  char characters[kMostCharacters];
  char* nan_text;  // For kNotFinite, as JSON.
  uint64_t nan_text_size;
  Checking* checking;
};

enum class Op : uint32_t {
  kUnknown,
  kNone,
  kInteger,
  kReal,
  kString,
  kTuple,
  kArgument,  // Its operand stands in if it is missing; unless unknown or absent, also for None.
  kAbsent,
  kFirstTensor,
  kHits,
  kModule,
  kModuleType,
  kShape,
  kDtype,
  kDevice,
  kNumel,
  kLength,
  kIndex,
  kEqual,
  kUnequal,
  kLess,
  kLessOrEqual,
  kIn,
  kNotIn,
  kStartsWith,
  kEndsWith,
  kAnd,
  kOr,
  kNot,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRemainder,
};

// A part of a condition. Its operands follow it.
struct Node {
  Op op;
  uint32_t span;
  union {
    int64_t integer;
    double real;
    const char* text;
  };
};

struct Breakpoint {
  int64_t number;
  const char* name;
  const char* overload;   // Null for any.
  const Node* condition;  // Or null.
};

struct Watch {
  int64_t number;
  const char* storage;
  const char* start;
  uint64_t size;
  uint64_t checksum;
};

// The debugger writes new orders into the arena beside the old, then changes the pointer.
struct Orders {
  uint64_t breakpoint_count;
  const Breakpoint* breakpoints;
  uint64_t watch_count;
  Watch* watches;
  // The number of the first NaN or inf to stop for. -1 is for any, and 0 for none.
  int64_t first_nan;
};

// How often one operator or CPU kernel has run, in the processes that can stop and in the others.
struct Tally {
  std::atomic<uint64_t> hash, in_chosen, in_others;
  char name[104];
};

constexpr size_t kTallySlots = 8192, kCounters = 4096, kArenaSize = 1 << 20;

struct Control {
  std::atomic<const Orders*> orders;
  std::atomic<uint64_t> is_retired;
  // The thread that is being stepped, the events that stop it, and for kEnd the call's depth.
  std::atomic<uint64_t> step_thread, step_events, step_depth;
  std::atomic<Thread*> threads;
  Tally* tally;
  std::atomic<uint64_t> is_left_out;      // By --rank or --worker.
  std::atomic<int64_t> calls[kCounters];  // By breakpoint number.
  char arena[kArenaSize];
};

extern "C" __attribute__((visibility("default"))) Control torchdbg_control;
extern Setup setup;

}  // namespace torchdbg
