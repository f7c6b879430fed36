// Which Python line and module an operator is called from, and which made each autograd node.
#pragma once

#include "shared.h"

namespace torchdbg {

void find_python();

// Takes the GIL, but runs no Python code: that could run the script's signal handlers.
const Place* python_place(bool in_backward);
// A word of this thread's state that differs for each time that C++ has entered the interpreter.
uint64_t python_entry();

// This thread's nodes from `first` on were made at the place.
void remember_nodes(uint64_t first, const Place* place);
const Place* place_of_node(uint64_t thread, uint64_t sequence);

}  // namespace torchdbg
