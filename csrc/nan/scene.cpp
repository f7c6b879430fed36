#include "scene.h"

#include <time.h>

#include <algorithm>
#include <cmath>

#include "../watcher/torch.h"
#include "progress.h"

namespace torchdbg {
namespace {

// Such as the pieces of a `cat`. Those that are not finite are always shown.
constexpr int kMostOperands = 12;

void add_key(Text& json, const char* key) {
  json.add(json.size && json.data[json.size - 1] == '{' ? "\"" : ",\"");
  json.add(key);
  json.add("\":");
}

void add_text(Text& json, const char* key, const char* text) {
  add_key(json, key);
  json.add_quoted(text);
}

void add_integer(Text& json, const char* key, int64_t number) {
  add_key(json, key);
  json.add_number(number);
}

void add_integers(Text& json, const char* key, const int64_t* numbers, int count) {
  add_key(json, key);
  json.add("[");
  for (int at = 0; at < count; ++at) json.add(at ? "," : ""), json.add_number(numbers[at]);
  json.add("]");
}

// As Python's json module reads it.
void add_real(Text& json, double real) {
  if (std::isnan(real)) return json.add("NaN");
  if (std::isinf(real)) return json.add(real > 0 ? "Infinity" : "-Infinity");
  char digits[40];
  const int length = std::snprintf(digits, sizeof digits, "%.17g", real);
  std::replace(digits, digits + length, ',', '.');  // The script may have set a locale.
  json.add(digits);
}

void add_pair(Text& json, const char* key, double first, double second) {
  add_key(json, key);
  json.add("["), add_real(json, first), json.add(","), add_real(json, second), json.add("]");
}

void add_range(Text& json, const View& view) {
  double least = INFINITY, most = -INFINITY;
  int64_t index[kMostDims] = {};
  do {
    const Number each = view.at(index, view.ndim);
    if (each.kinds()) continue;
    const double value = view.is_complex() ? std::hypot(each.real, each.imaginary) : each.real;
    least = std::min(least, value), most = std::max(most, value);
  } while (view.advance(index));
  if (least <= most) add_pair(json, "range", least, most);
}

// With an index, that element's value; otherwise the range of them all.
void add_operand(Text& json, const Operand& operand, const int64_t* index, int length) {
  json.add("{");
  add_text(json, "name", operand.name);
  if (operand.item >= 0) add_integer(json, "item", operand.item);
  if (operand.is_tensor) {
    const int64_t counts[] = {operand.census.nan, operand.census.above, operand.census.below};
    add_text(json, "dtype", name_of(operand.view.type));
    add_integers(json, "shape", operand.view.sizes, operand.view.ndim);
    add_integers(json, "counts", counts, 3);
    if (operand.is_lost || operand.is_unread()) {
      add_text(json, "missing", operand.is_lost ? "overwritten" : "unreadable");
    }
  }
  if (!operand.is_tensor || (index && operand.view.data)) {
    const Number number = operand.at(index, length);
    add_pair(json, "value", number.real, number.imaginary);
  } else if (operand.view.data) {
    add_range(json, operand.view);
  }
  json.add("}");
}

void add_inputs(Text& json, const Scene& scene, const View& result, const int64_t* index) {
  add_key(json, "inputs");
  json.add("[");
  int count = 0;
  for (const Operand& each : scene.operands) {
    if (count >= (each.census.total() ? 2 : 1) * kMostOperands) continue;
    json.add(count++ ? "," : "");
    const bool has_element = scene.is_pointwise && each.lines_up_with(result);
    add_operand(json, each, has_element ? index : nullptr, result.ndim);
  }
  json.add("]");
}

void add_title(Text& json, const char* name, const char* schema) {
  json.add("["), json.add_quoted(name), json.add(",");
  json.add_quoted(schema ? field<const char*>(schema, setup.string_size) : ""), json.add("]");
}

void add_inner(Text& json, const Scene& scene) {
  add_key(json, "inner");
  json.add("[");
  for (const Inner& each : scene.inner) {
    json.add(&each == scene.inner.first ? "" : ",");
    each.name ? add_title(json, each.name, each.schema) : json.add_number(each.kernel);
  }
  json.add("]");
}

void add_moment(Text& json) {
  const Told& told = torchdbg_nan_told;
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  add_integer(json, "nanoseconds", now.tv_sec * 1'000'000'000 + now.tv_nsec);
  add_steps(json);
  add_key(json, "record");
  json.add("\"");
  for (int64_t at = 0; at < told.record_size; ++at) {
    constexpr char kDigits[] = "0123456789abcdef";
    const char pair[] = {kDigits[told.record[at] >> 4 & 15], kDigits[told.record[at] & 15]};
    json.add(pair, 2);
  }
  json.add("\"");
}

}  // namespace

void add_steps(Text& json) {
  // A scaler leaves out the optimizer's step when it sees an overflow.
  add_integer(json, "steps", std::max<int64_t>(torchdbg_nan_told.steps, progress.scaler_updates));
  add_integer(json, "rounds", progress.rounds);
}

void add_place(Text& json, const char* key, const Place* place) {
  if (!place) return;
  add_key(json, key);
  json.add("{");
  add_text(json, "file", place->file);
  add_integer(json, "line", place->line);
  add_text(json, "function", place->function);
  add_text(json, "module", place->module);
  add_text(json, "module_type", place->module_type);
  json.add("}");
}

void add_fingerprint(Text& json, const View& view) {
  if (view.is_copy()) return;
  const char* memory = view.memory;
  const int64_t size = view.memory_size;
  uint64_t hash = size;
  // An odd stride comes by every byte of an element.
  for (int64_t at = 0; at < size; at += size / 4096 | 1) hash = (hash ^ memory[at]) * 0x100000001b3;
  add_integer(json, "fingerprint", hash);
}

void describe(Text& json, const Origin& origin, const Scene& scene, const Operand& subject,
              const int64_t* index) {
  constexpr const char* kCauses[] = {"unwritten", "constant", "outside", "computed"};
  json.add("{");
  add_text(json, "cause", kCauses[static_cast<int>(origin.cause)]);
  add_integer(json, "number", origin.number);
  add_integer(json, "is_training", scene.is_training);
  add_integer(json, "is_after_backward", origin.is_after_backward);
  add_moment(json);
  if (scene.call) add_key(json, "operator"), add_title(json, scene.call->name, scene.call->schema);
  add_text(json, "node", scene.node);
  add_place(json, "place", scene.place);
  add_place(json, "forward", scene.forward);
  if (index) add_integers(json, "index", index, subject.view.ndim);
  add_key(json, "subject");
  add_operand(json, subject, index, subject.view.ndim);
  if (origin.cause == Cause::kOutside && index) add_fingerprint(json, subject.view);
  if (origin.cause == Cause::kComputed) {
    add_inputs(json, scene, subject.view, index);
    add_inner(json, scene);
  }
}

}  // namespace torchdbg
