#include "inputs.h"

#include <iterator>

#include "../watcher/torch.h"
#include "harm.h"
#include "progress.h"

namespace torchdbg {
namespace {

constexpr int64_t kMostForUpdate = 4 << 10;

// The storages of the parameters that operators have read, for updates through `.data`.
struct Known {
  std::atomic<const char*> storage, memory;
} parameters[1021];

Known& slot_of(const char* storage) {
  return parameters[reinterpret_cast<uintptr_t>(storage) % std::size(parameters)];
}

void note_parameter(const char* storage) {
  Known& slot = slot_of(storage);
  slot.storage.store(storage, std::memory_order_relaxed);
  slot.memory.store(field<const char*>(storage, setup.storage_data), std::memory_order_relaxed);
}

void check_device(const char* tensor) {
  static std::atomic<uint64_t> told;
  const int type = field<uint8_t>(tensor, setup.device) % 64;
  if (!has_bit(told, type) && !has_bit(told.fetch_or(uint64_t{1} << type), type)) note_device(type);
}

}  // namespace

bool is_parameters_memory(const View& view) {
  const Known& slot = slot_of(view.storage);
  return view.storage && slot.storage == view.storage && slot.memory == view.memory;
}

Operand operand_of(const char* name, int item, const char* tensor) {
  Operand operand;
  operand.name = name, operand.item = item, operand.is_tensor = true, operand.is_lost = false;
  operand.view = View::of(tensor);
  return operand;
}

bool list_inputs(Thread& thread, const Call& call, Frame& frame) {
  bool has_wrapper = false;
  const Value* value = thread.values + call.first_value;
  for (uint32_t argument = 0; argument < call.argument_count; ++argument, value += value->span) {
    for (const Value* each = value; each < value + value->span; ++each) {
      if (each->kind != Kind::kTensor) continue;
      const char* tensor = each->pointer;
      const bool is_held = !frame.is_boxed || field<uint32_t>(tensor, setup.refcount) > 1;
      thread.checking->inputs[frame.inputs++] = {
          tensor,   field<const char*>(tensor, setup.storage),
          argument, int32_t(each - value - 1),
          nullptr,  is_held};
      const char* storage = thread.checking->inputs[frame.inputs - 1].storage;
      if (storage && is_parameter(tensor)) note_parameter(storage);
      if (!is_on_cpu(tensor)) check_device(tensor);
      has_wrapper |= is_on_cpu(tensor) && is_wrapper(tensor);
    }
  }
  return has_wrapper;
}

Span<Input> inputs_of(const Thread& thread, const Frame& frame) {
  return {thread.checking->inputs + frame.first_input, thread.checking->inputs + frame.inputs};
}

// Copying an input costs about what scanning it would, and keeps its values.
void keep_inputs(Thread& thread, const Call& call, Frame& frame) {
  Checking& state = *thread.checking;
  const Span<Input> inputs = inputs_of(thread, frame);
  // What an optimizer writes over was scanned when it was last written.
  const bool is_update = torchdbg_nan_told.is_stepping && progress.is_after_backward &&
                         !(frame.traits.flags & kScaling) && !frame.is_boxed &&
                         !is_in_backward(thread);
  for (Input& input : inputs) {
    const auto writes_it = [&](const Input& other) {
      return has_bit(frame.traits.written, other.argument) && other.storage == input.storage;
    };
    if (has_bit(frame.traits.unread, input.argument) || frame.kept == std::size(state.kept))
      continue;
    if (!frame.is_boxed && std::none_of(inputs.begin(), inputs.end(), writes_it)) continue;
    Operand& kept = state.kept[frame.kept++];
    kept = operand_of(argument_name(call, input.argument), input.item, input.tensor);
    input.kept = &kept;
    View& view = kept.view;
    if (!view.data) continue;
    if (is_update && view.span > kMostForUpdate && !may_be_marked(view.storage)) {
      kept.is_lost = true, view.data = nullptr;
    } else if (frame.copied + view.span <= sizeof state.copies) {
      view.data =
          static_cast<char*>(std::memcpy(state.copies + frame.copied, view.data, view.span));
      frame.copied += (view.span + 63) & ~63;
    } else {
      kept.census = view.census();
      kept.is_lost = true, view.data = nullptr;
    }
  }
}

Operands::Operands(const Thread& thread, const Call& call, const Frame& frame) {
  const size_t most = frame.inputs - frame.first_input + call.argument_count;
  all.first = all.last = static_cast<Operand*>(std::calloc(most + 1, sizeof(Operand)));
  const Span<Input> inputs = inputs_of(thread, frame);
  const Input* input = inputs.first;
  const Value* value = thread.values + call.first_value;
  for (uint32_t at = 0; all.first && at < call.argument_count; ++at, value += value->span) {
    const char* name = argument_name(call, at);
    for (; input < inputs.last && input->argument == at; ++input) {
      if (!has_bit(frame.traits.unread, at)) add_tensor(name, *input, frame.is_boxed);
    }
    add_number(name, *value);
    if (value->kind == Kind::kList && value->count < value->integer) add_unread(name, value->count);
  }
}

void Operands::add_unread(const char* name, int item) {
  Operand& operand = *all.last++;
  operand.name = name, operand.item = item, operand.is_tensor = true;
  operand.view.numel = 1, operand.view.type = Type::kOther;
}

void Operands::add_tensor(const char* name, const Input& input, bool is_boxed) {
  if (!input.kept && is_boxed) return add_unread(name, input.item);
  Operand& operand = *all.last++;
  operand = input.kept ? *input.kept : operand_of(name, input.item, input.tensor);
  if (!operand.is_lost) operand.census = operand.view.census();
}

void Operands::add_number(const char* name, const Value& value) {
  const bool is_operand = !std::strcmp(name, "other") || !std::strcmp(name, "exponent") ||
                          !std::strcmp(name, "self") || !std::strcmp(name, "correction");
  Number number;
  if (value.kind == Kind::kReal) {
    number = {value.real};
  } else if (value.kind == Kind::kComplex) {
    number = {(&value)[1].real, (&value)[2].real};
  } else if (value.kind == Kind::kInteger && is_operand) {
    number = {double(value.integer)};
  } else {
    return;
  }
  Operand& operand = *all.last++;
  const unsigned kinds = number.kinds();
  operand.name = name, operand.item = -1, operand.number = number;
  operand.census = {bool(kinds & kNan), bool(kinds & kAbove), bool(kinds & kBelow)};
}

}  // namespace torchdbg
