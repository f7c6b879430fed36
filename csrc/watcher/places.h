// Which Python line and module an operator is called from, and which made each autograd node.
#pragma once

#include "shared.h"

namespace torchdbg {

constexpr char kAgentFolder[] = "/torchdbg/agent/";

void find_python();

// Takes the GIL, but runs no Python code: that could run the script's signal handlers.
const Place* python_place(bool in_backward);
// The call must be the thread's innermost. If its place was left for later, this looks it up.
const Place* place_of(const Thread& thread, Call& call);
// Whether the path of the innermost Python frame has this part. It takes the GIL too.
bool is_called_from(const char* part);
// A word of this thread's state that differs for each time that C++ has entered the interpreter.
uint64_t python_entry();

// This thread's nodes from `first` on were made at the place.
void remember_nodes(uint64_t first, const Place* place);
const Place* place_of_node(uint64_t thread, uint64_t sequence);

}  // namespace torchdbg
