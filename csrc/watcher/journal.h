// What has run: a tally for `why`, and on request every call, for `trace`.
// Both are files in the session's folder, so they outlast a crash and take in child processes.
#pragma once

#include "shared.h"

namespace torchdbg {

// With no folder, the tally is kept in memory.
bool open_journal(const char* folder);

void note_start(const Thread& thread, Call& call);
void note_end(const Thread& thread, const Call& call);
void note_kernel(const Thread* thread, uint64_t offset);

}  // namespace torchdbg
