// What the check must know about an operator, beyond its arguments.
#pragma once

#include "../watcher/shared.h"

namespace torchdbg {

enum Trait : uint32_t {
  // Each element of its result comes from the elements at the same index.
  kPointwise = 1,
  // It copies values, and computes nothing with them.
  kMoving = 2,
  // It does not read what it writes over.
  kOverwriting = 4,
  // Its result is memory that nothing has written.
  kAllocating = 8,
  // Its result is memory that something else has filled: NumPy, a file, another process.
  kImporting = 16,
  // It hands the values of its first argument to Python.
  kExporting = 32,
  // It turns them into indices, in which a NaN no longer shows.
  kChoosing = 64,
  // backward() calls it on the loss.
  kSeeding = 128,
  // It is a part of torch's loss scaler.
  kScaling = 256,
  // On the CPU it is a loop over other operators, and those are checked.
  kLooping = 512,
  // It returns before its results are written.
  kCollective = 1024,
  // Its result is finite if its inputs are.
  kKeeping = 2048,
};

struct Traits {
  const char *schema, *name;
  uint32_t flags;
  // By position, the arguments that it writes to, and those of them that it does not read.
  uint64_t written, unread;
};

inline bool has_bit(uint64_t bits, size_t index) { return index < 64 && bits >> index & 1; }

Traits traits_of(const Call& call);

}  // namespace torchdbg
