#include "check.h"

#include <algorithm>
#include <iterator>

#include "../watcher/places.h"
#include "../watcher/torch.h"
#include "blame.h"
#include "harm.h"
#include "inputs.h"
#include "progress.h"
#include "traits.h"

namespace torchdbg {

Told torchdbg_nan_told;
Progress progress;

namespace {

// Memory that is merely allocated or mapped may never be touched, unless by us.
constexpr int64_t kMostUntouched = 64 << 20;

Frame* frame_at(const Thread& thread, size_t depth) {
  Frame* frame = thread.checking && depth ? thread.checking->frames + depth - 1 : nullptr;
  return frame && frame->record == thread.calls[depth - 1].record ? frame : nullptr;
}

Operand scanned(const char* name, int item, const char* tensor) {
  Operand operand = operand_of(name, item, tensor);
  operand.census = operand.view.census();
  return operand;
}

// This may take the GIL, so it comes before the lock.
Scene scene_of(Thread& thread, Call& call) {
  Scene scene;
  scene.call = call.scope == Scope::kOperator ? &call : nullptr;
  bool is_pythons = false;
  for (size_t depth = thread.depth; depth && !scene.node; --depth) {
    const Call& each = thread.calls[depth - 1];
    is_pythons |= each.is_from_python;
    if (each.scope != Scope::kBackward) continue;
    const Frame* frame = frame_at(thread, depth);
    const bool has_ended = frame && *frame->node;
    scene.node = has_ended ? frame->node : each.name;
    scene.forward = has_ended ? frame->forward : each.place;
  }
  if (is_pythons) scene.place = place_of(thread, call);
  scene.is_training = scene.node || torch.next_node() != call.next_node;
  return scene;
}

void judge(Sink sink, const Scene& scene, const Operand& operand) {
  const Lock lock;
  note_harm(sink, trace(scene, operand), operand, scene.place ? scene.place : scene.forward);
}

void check_sink(Sink sink, Thread& thread, Call& call, const char* tensor) {
  const Operand operand = scanned(call.schema ? argument_name(call, 0) : "grad", -1, tensor);
  if (!(sink == Sink::kChoice ? operand.census.nan : operand.census.total())) return;
  // A report describes the tensors of a traceback, and that harms nothing.
  if (sink != Sink::kResult || !is_called_from(kAgentFolder))
    judge(sink, scene_of(thread, call), operand);
}

void check_scaler(const Call& call, const Value& first) {
  const bool is_update = first.kind == Kind::kTensor;
  const View scale = is_update ? View::of(first.pointer) : View{};
  const int64_t index[kMostDims] = {};
  progress.scaler_updates += is_update && call.is_from_python;
  const Lock lock;
  note_scaler(scale.data && scale.at(index, scale.ndim).real < 1);
}

void check_sinks(Thread& thread, Call& call, uint32_t flags) {
  const Value& first = thread.values[call.first_value];
  if (flags & kScaling) return check_scaler(call, first);
  if (first.kind != Kind::kTensor) return;
  // A node's formula may call these too.
  if (flags & kExporting && call.is_from_python) {
    check_sink(Sink::kResult, thread, call, first.pointer);
  } else if (flags & kChoosing) {
    check_sink(Sink::kChoice, thread, call, first.pointer);
  } else if (flags & kSeeding && call.is_from_python && has_history(first.pointer) &&
             field<int64_t>(first.pointer, setup.numel) == 1) {
    check_sink(Sink::kLoss, thread, call, first.pointer);
  }
}

void explain(Thread& thread, Call& call, const Frame& frame, const Operand& result,
             bool is_update) {
  const Checking& state = *thread.checking;
  Scene scene = scene_of(thread, call);
  const Operands operands(thread, call, frame);
  scene.operands = operands.all;
  // The second is how a script scales its own loss.
  scene.scales_loss = call.is_from_python && result.view.numel == 1 &&
                      !std::strcmp(call.name, "aten::mul") &&
                      (is_called_from("grad_scaler.py") || result.view.type == Type::kHalf);
  scene.is_pointwise = frame.traits.flags & kPointwise;
  scene.inner = {state.inner, state.inner + state.inner_count};
  const Lock lock;
  // An operator that is written in Python has had its own operators checked.
  const bool has_python = frame.marks != mark_count() && !frame.traits.written;
  Source source =
      has_python ? source_of(result.view, result.census.kinds(), frame.marks) : Source{};
  if (!source.origin) source = blame(scene, frame.traits.flags, result);
  if (!source.origin) return;
  mark(result.view, result.census.kinds(), source);
  if (is_update) note_harm(Sink::kParameter, source, result, scene.place);
}

void check_result(Thread& thread, Call& call, const Frame& frame, const char* name, int item,
                  const char* tensor) {
  Operand result = operand_of(name, item, tensor);
  const View& view = result.view;
  if (!view.data) return;
  const Span<Input> inputs = inputs_of(thread, frame);
  const bool is_clean = frame.traits.flags & kKeeping &&
                        std::none_of(inputs.begin(), inputs.end(),
                                     [](const Input& each) { return may_be_marked(each.storage); });
  const bool is_untouched =
      frame.traits.flags & (kAllocating | kImporting) && view.span > kMostUntouched;
  if (!is_clean && !is_untouched) result.census = view.census();
  // Initialisers may pass through an infinity, also those of a second model.
  const bool may_update = name && progress.is_after_backward &&
                          (!torchdbg_nan_told.has_optimizer || torchdbg_nan_told.is_stepping);
  const bool is_update = may_update && (is_parameter(tensor) || is_parameters_memory(view));
  if (result.census.total()) return explain(thread, call, frame, result, is_update);
  if (may_be_marked(view.storage) && view.fills_storage()) {
    const Lock lock;
    unmark(view.storage);
  }
  if (is_update && has_suspect()) {
    const Lock lock;
    note_clean_update();
  }
}

void check_returned(Thread& thread, Call& call, const Frame& frame, const char* ivalue) {
  const auto payload = field<const char*>(ivalue, 0);
  const int64_t tag = field<uint32_t>(ivalue, 8);
  if (tag == setup.tag_list) {
    const auto end = field<const char*>(payload, setup.list_items + 8);
    for (auto at = field<const char*>(payload, setup.list_items); at < end; at += kIValueSize) {
      check_returned(thread, call, frame, at);
    }
  }
  if (tag != setup.tag_tensor || payload == torch.undefined_tensor) return;
  // It is a view, or an argument that is checked as that.
  const auto storage = field<const char*>(payload, setup.storage);
  const bool is_new = frame.traits.flags & kImporting && !frame.traits.written;
  for (const Input& each : inputs_of(thread, frame)) {
    if (!is_new && (storage ? each.storage == storage : each.tensor == payload)) return;
  }
  check_result(thread, call, frame, nullptr, -1, payload);
}

uint64_t stop_event(Thread& thread) {
  char* const text = torchdbg_control.orders ? take_stop() : nullptr;
  if (!text) return 0;
  std::free(thread.nan_text);
  thread.nan_text = text, thread.nan_text_size = std::strlen(text);
  return kNotFinite;
}

void add_inner(Checking& state, const Inner& inner) {
  if (state.inner_count < std::size(state.inner)) state.inner[state.inner_count++] = inner;
}

}  // namespace

void prepare_check() { guard_forks(); }

bool is_only_checking() { return is_reporting(); }

bool is_checking() {
  const Orders* orders = torchdbg_control.orders;
  return is_reporting() || (orders && orders->first_nan && setup.argument_alias > 0);
}

bool note_inner(Thread& thread, const char* name, const char* schema) {
  const Frame* frame = frame_at(thread, thread.depth);
  if (!frame || !frame->is_checked) return false;
  if (thread.calls[thread.depth - 1].python_entry != python_entry()) return false;
  add_inner(*thread.checking, {name, schema, 0});
  return true;
}

void note_inner_kernel(Thread* thread, uint64_t offset) {
  if (thread && thread->checking) add_inner(*thread->checking, {nullptr, nullptr, offset});
}

uint64_t check_start(Thread& thread, Call& call, bool is_boxed) {
  if (!thread.checking) {
    void* memory = std::calloc(1, sizeof(Checking));
    if (!(thread.checking = static_cast<Checking*>(memory))) return 0;
  }
  Checking& state = *thread.checking;
  Frame& frame = state.frames[thread.depth - 1];
  const Frame* parent = frame_at(thread, thread.depth - 1);
  frame.record = call.record, frame.is_boxed = is_boxed, frame.is_checked = false;
  frame.first_input = frame.inputs = parent ? parent->inputs : 0;
  frame.kept = parent ? parent->kept : 0, frame.copied = parent ? parent->copied : 0;
  frame.node[0] = 0;
  frame.is_inner = parent && !call.is_from_python && (parent->is_checked || parent->is_inner);
  if (frame.is_inner) {
    if (call.schema) add_inner(state, {call.name, call.schema, 0});
    return 0;
  }
  if (call.scope == Scope::kBackward) {
    progress.is_after_backward.store(true, std::memory_order_relaxed);
    const Value& grad = thread.values[call.first_value];
    if (call.argument_count && grad.kind == Kind::kTensor &&
        !std::strcmp(call.name, "torch::autograd::AccumulateGrad")) {
      check_sink(Sink::kGradient, thread, call, grad.pointer);
    }
  } else if (call.schema) {
    Traits& known =
        state.traits[reinterpret_cast<uintptr_t>(call.schema) % std::size(state.traits)];
    if (known.schema != call.schema || known.name != call.name) known = traits_of(call);
    frame.traits = known;
    frame.is_checked = !(known.flags & kLooping) && !list_inputs(thread, call, frame);
  }
  if (!frame.is_checked) {
    place_of(thread, call);  // The operators inside it cannot ask Python.
    return stop_event(thread);
  }
  const uint32_t flags = frame.traits.flags;
  if (flags & (kExporting | kChoosing | kSeeding | kScaling) && call.argument_count) {
    check_sinks(thread, call, flags);
  }
  if ((is_boxed || frame.traits.written) && !(flags & kCollective))
    keep_inputs(thread, call, frame);
  frame.marks = mark_count();
  state.inner_count = 0;
  return stop_event(thread);
}

uint64_t check_end(Thread& thread, Call& call) {
  Frame* frame = frame_at(thread, thread.depth);
  if (!frame) return 0;
  if (Frame* parent = call.scope == Scope::kBackward ? frame_at(thread, thread.depth - 1) : nullptr;
      parent && call.place) {
    std::strncpy(parent->node, call.name, sizeof parent->node - 1);
    parent->forward = call.place;
  }
  if (frame->is_checked && !(frame->traits.flags & kCollective)) {
    const auto begin = field<const char*>(call.record, setup.record_outputs);
    const auto end = field<const char*>(call.record, setup.record_outputs + 8);
    const size_t given = (end - begin) / kIValueSize;
    // A boxed call shows its caller's whole stack of values, and one that has thrown shows none.
    const size_t count = given == 1 && !frame->is_boxed ? 1 : torch.output_count(call.record);
    for (size_t left = count <= given ? count : 0; left; --left) {
      check_returned(thread, call, *frame, end - left * kIValueSize);
    }
    for (const Input& each : inputs_of(thread, *frame)) {
      if (count > given || !has_bit(frame->traits.written, each.argument)) continue;
      // A boxed call has freed its temporaries by now, unless it returns them.
      bool is_alive = each.outlives_call;
      for (size_t left = count; left && !is_alive; --left) {
        is_alive = field<const char*>(end - left * kIValueSize, 0) == each.tensor;
      }
      if (!is_alive) continue;
      check_result(thread, call, *frame, argument_name(call, each.argument), each.item,
                   each.tensor);
    }
  }
  frame->record = nullptr;
  return stop_event(thread);
}

void note_forward(const Thread& thread) {
  if (progress.is_after_backward && !is_in_backward(thread)) {
    progress.rounds += progress.is_after_backward.exchange(false);
  }
}

// For `run`, after torchdbg_watch().
extern "C" __attribute__((visibility("default"))) void torchdbg_nan_report(const char* path) {
  report_to(path);
}

// For what the agent sees and no operator shows. It is called with the GIL.
extern "C" __attribute__((visibility("default"))) void torchdbg_nan_sink(const char* tensor,
                                                                         int sink) {
  const Operand operand = scanned(nullptr, -1, tensor);
  if (!operand.census.total()) return;
  Scene scene;
  scene.place = python_place(false);
  judge(static_cast<Sink>(sink), scene, operand);
}

}  // namespace torchdbg
