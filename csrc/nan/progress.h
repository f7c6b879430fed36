// How far the script has come, as the NaN check knows it.
#pragma once

#include <atomic>
#include <cstdint>

namespace torchdbg {

// The agent writes these under `run`. Its twin is Told in agent/nans/native.py.
struct Told {
  int64_t steps, has_optimizer, is_stepping, is_compiled;
  // The process's Record, which says what sample it is loading.
  const char* record;
  int64_t record_size;
};

struct Progress {
  // A round ends when a forward pass begins after a backward one.
  std::atomic<int64_t> rounds, scaler_updates;
  std::atomic<bool> is_after_backward, has_scaler;
};

extern "C" __attribute__((visibility("default"))) Told torchdbg_nan_told;
extern Progress progress;

}  // namespace torchdbg
