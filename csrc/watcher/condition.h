// Judging a breakpoint's condition, as operators/conditions.py compiled it.
#pragma once

#include "shared.h"

namespace torchdbg {

// What cannot be decided here is left to the debugger.
enum class Verdict { kFalse, kTrue, kUndecided };

Verdict judge(const Node& condition, const Thread& thread, const Call& call, int64_t hits);

}  // namespace torchdbg
