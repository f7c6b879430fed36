// The NaN check: it scans the results of each outermost operator, and follows what is not finite
// from storage to storage until it does harm. What an operator does inside is its own business.
#pragma once

#include "../watcher/shared.h"

namespace torchdbg {

void prepare_check();
bool is_checking();
// Under `run` no debugger reads the calls, so they are kept only as far as the check needs them.
bool is_only_checking();

// Whether a call that begins now is a part of a checked one. If so, it is noted as that.
bool note_inner(Thread& thread, const char* name, const char* schema);
void note_inner_kernel(Thread* thread, uint64_t offset);

// These return kNotFinite if the thread should stop. `is_boxed` means that the call may free its
// inputs.
uint64_t check_start(Thread& thread, Call& call, bool is_boxed);
uint64_t check_end(Thread& thread, Call& call);
// The call has made autograd nodes.
void note_forward(const Thread& thread);

}  // namespace torchdbg
