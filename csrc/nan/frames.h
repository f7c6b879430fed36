// What the check keeps for each thread.
#pragma once

#include <algorithm>

#include "scene.h"
#include "traits.h"

namespace torchdbg {

// What is known of one call that has not ended.
struct Frame {
  const char* record;
  // Its results are to be scanned, and so those of the operators inside it are not.
  bool is_checked, is_inner, is_boxed;
  Traits traits;
  uint64_t marks;
  // Where its part of `inputs` starts, and where its parts of that, `kept` and `copies` end.
  size_t first_input, inputs, kept, copied;
  // The engine sums and casts gradients after their node has ended.
  char node[96];
  const Place* forward;
};

struct Input {
  const char *tensor, *storage;
  uint32_t argument;
  int32_t item;
  // How it was at the start, if it may not be so at the end.
  const Operand* kept;
  bool outlives_call;
};

struct Checking {
  Frame frames[kMostCalls];
  Traits traits[1021];
  Input inputs[kMostValues];
  Operand kept[kMostValues / 4];
  Inner inner[48];
  size_t inner_count;
  char copies[1 << 20];
};

inline bool is_in_backward(const Thread& thread) {
  return std::any_of(thread.calls, thread.calls + thread.depth,
                     [](const Call& each) { return each.scope == Scope::kBackward; });
}

}  // namespace torchdbg
