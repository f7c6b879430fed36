// The loaded torch, reached through its exported names and probed offsets, not its headers.
#pragma once

#include <cstring>

#include "shared.h"

namespace torchdbg {

template <typename T>
T field(const char* object, int64_t offset) {
  T value;
  std::memcpy(&value, object + offset, sizeof value);
  return value;
}

// at::RecordFunctionCallback, which has been the same since torch 1.9. The probe tries it first.
struct Callback {
  void** (*start)(void** context, const char* record);
  void (*end)(const char* record, void* context);
  double sampling = 1.0;
  bool scopes[10] = {};
  bool needs_inputs = true, needs_outputs = true, needs_ids = false;
};

struct Torch {
  void* library;
  uint64_t (*add_callback)(Callback);
  void (*disable_callback)(uint64_t);
  void (*enable_callback)(uint64_t);
  const char* (*name)(const char* record);
  size_t (*input_count)(const char* record);
  size_t (*output_count)(const char* record);
  uint64_t (*thread_id)();
  uint64_t (*next_node)();
  const char* undefined_tensor;

  bool find();
};

extern Torch torch;

// In both of libstdc++'s layouts, a string starts with the pointer to its text.
inline const char* overload_of(const Call& call) {
  return call.schema ? field<const char*>(call.schema, setup.string_size) : "";
}

inline const char* argument_of(const Call& call, size_t index) {
  const auto begin = field<const char*>(call.schema, 2 * setup.string_size);
  const auto end = field<const char*>(call.schema, 2 * setup.string_size + 8);
  return begin + (end - begin) / call.argument_count * index;
}

inline const char* argument_name(const Call& call, size_t index) {
  return field<const char*>(argument_of(call, index), 0);
}

// The mangled name of a polymorphic object's class.
inline const char* class_of(const char* object) {
  return field<const char*>(field<const char*>(field<const char*>(object, 0), -8), 8);
}

// Null if the sizes are symbolic or ragged.
inline const int64_t* sizes_of(const char* tensor) {
  if (tensor[setup.custom_sizes] & setup.custom_sizes_mask) return nullptr;
  return field<int64_t>(tensor, setup.ndim) <= setup.inline_dims
             ? reinterpret_cast<const int64_t*>(tensor + setup.sizes)
             : field<const int64_t*>(tensor, setup.sizes);
}

// Copies the last `count` IValues before `end`, which last only as long as one callback.
void keep_values(Thread& thread, const char* end, size_t count);

constexpr size_t kIValueSize = 16;

}  // namespace torchdbg
