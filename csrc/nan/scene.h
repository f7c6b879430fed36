// A call whose result is not finite, with all that is known of it, and its description as JSON.
#pragma once

#include "../watcher/shared.h"
#include "origins.h"

namespace torchdbg {

// A tensor or a number that an operator reads.
struct Operand {
  const char* name;
  // Its position in a list, or -1.
  int item;
  bool is_tensor;
  // Its elements are gone by the end of the call, and were too many to keep.
  bool is_lost;
  View view;
  Number number;
  Census census;

  bool is_unread() const { return is_tensor && view.numel && !view.data && !is_lost; }
  bool lines_up_with(const View& result) const {
    return !is_tensor || (view.data && view.broadcasts_to(result));
  }
  Number at(const int64_t* index, int length) const {
    return is_tensor ? view.at(index, length) : number;
  }
};

// An operator that ran inside the checked one, or with no name a CPU kernel.
struct Inner {
  const char *name, *schema;
  uint64_t kernel;
};

template <typename T>
struct Span {
  T *first = nullptr, *last = nullptr;

  T* begin() const { return first; }
  T* end() const { return last; }
};

struct Scene {
  // Null where no operator is running.
  const Call* call = nullptr;
  const Place* place = nullptr;
  // In backward, the node, and the place that made it.
  const char* node = nullptr;
  const Place* forward = nullptr;
  bool is_training = false, is_pointwise = false, scales_loss = false;
  Span<Operand> operands;
  Span<const Inner> inner;
};

// `subject` is the result, or the operand that came with the values. `index` is the bad element's.
void describe(Text& json, const Origin& origin, const Scene& scene, const Operand& subject,
              const int64_t* index);
void add_steps(Text& json);
void add_place(Text& json, const char* key, const Place* place);
// Knows a storage again in the process that it is sent to.
void add_fingerprint(Text& json, const View& view);

}  // namespace torchdbg
