// A call's inputs: listing them as it starts, keeping those that it destroys, and reading them
// after.
#pragma once

#include "frames.h"

namespace torchdbg {

// Its census is left empty.
Operand operand_of(const char* name, int item, const char* tensor);

bool is_parameters_memory(const View& view);

// Returns whether the elements of one of them lie in another tensor.
bool list_inputs(Thread& thread, const Call& call, Frame& frame);
Span<Input> inputs_of(const Thread& thread, const Frame& frame);
void keep_inputs(Thread& thread, const Call& call, Frame& frame);

// The operands of a call that has just ended, as they were before it.
class Operands {
 public:
  Operands(const Thread& thread, const Call& call, const Frame& frame);
  Operands(const Operands&) = delete;
  ~Operands() { std::free(all.first); }

  Span<Operand> all;

 private:
  void add_unread(const char* name, int item);
  void add_tensor(const char* name, const Input& input, bool is_boxed);
  void add_number(const char* name, const Value& value);
};

}  // namespace torchdbg
