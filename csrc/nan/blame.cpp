#include "blame.h"

#include <algorithm>
#include <tuple>

#include "../watcher/torch.h"
#include "harm.h"
#include "progress.h"
#include "traits.h"

namespace torchdbg {
namespace {

constexpr unsigned kAny = kNan | kAbove | kBelow;
int64_t last_number;

unsigned worst_of(const Census& census) { return census.nan ? +kNan : kAny; }

// A pole or a value outside the domain, as against one that is merely too large.
bool is_singular(const Scene& scene, const View& result, const int64_t* index) {
  const auto is_zero = [&](const Operand& each) {
    if (!each.is_tensor || !each.lines_up_with(result)) return false;
    const Number value = each.at(index, result.ndim);
    return value.real == 0 && value.imaginary == 0;
  };
  return scene.is_pointwise && (result.at(index, result.ndim).kinds() & kNan ||
                                std::any_of(scene.operands.begin(), scene.operands.end(), is_zero));
}

// With no index, the element that is shown is the first of the worst kind.
Source make(Cause cause, const Scene& scene, const Operand& subject, Origin* parent = nullptr,
            const int64_t* index = nullptr) {
  auto* made = static_cast<Origin*>(std::calloc(1, sizeof(Origin)));
  if (!made) return {};
  int64_t first[kMostDims];
  if (!index && subject.is_tensor && subject.view.data) {
    subject.view.find(worst_of(subject.census), first);
    index = first;
  }
  made->cause = cause;
  made->kinds = subject.census.kinds();
  made->number = cause == Cause::kUnwritten ? 0 : ++last_number;
  const Place* place = scene.place ? scene.place : scene.forward;
  // One line in every layer of a model is one site.
  made->site = hash_of(scene.call ? scene.call->name : nullptr,
                       hash_of(scene.node, place ? hash_of(place->file, place->line) : 0));
  made->depends_on_scale = cause == Cause::kComputed && !parent &&
                           (scene.node || scene.scales_loss) &&
                           !is_singular(scene, subject.view, index);
  made->is_after_backward = progress.is_after_backward;
  if ((made->parent = parent)) ++parent->references;
  describe(made->json, *made, scene, subject, index);
  Source source{made};
  note_origin(*made, subject.view.type);
  return source;
}

// Looks for a bad element of the result whose own inputs are finite.
bool find_fresh(const Scene& scene, const Operand& result, unsigned kinds, int64_t* index) {
  const View& view = result.view;
  int64_t explained = 0;
  unsigned given = 0;
  for (const Operand& each : scene.operands) {
    if (!each.census.total()) continue;
    if (!each.lines_up_with(view)) return false;
    const int64_t own = each.census.total() * (view.numel / (each.is_tensor ? each.view.numel : 1));
    // Two operands may be bad at the same elements.
    explained = result.census.nan ? std::max(explained, own) : explained + own;
    given |= each.census.kinds();
  }
  // The search is slow, and a mask comes by in every step.
  if (result.census.total() <= explained && !(result.census.kinds() & ~given)) return false;
  const auto is_bad = [&](const Operand& each) {
    return each.census.total() && each.at(index, view.ndim).kinds();
  };
  std::fill_n(index, view.ndim, 0);
  do {
    if (view.at(index, view.ndim).kinds() & kinds &&
        std::none_of(scene.operands.begin(), scene.operands.end(), is_bad)) {
      return true;
    }
  } while (view.advance(index));
  return false;
}

bool has_closed_row(const View& mask) {
  if (!mask.data || !mask.ndim) return true;
  int64_t index[kMostDims] = {}, closed = 0;
  do {
    if (!index[mask.ndim - 1]) closed = 0;
    closed += mask.at(index, mask.ndim).kinds() != 0;
    if (closed == mask.sizes[mask.ndim - 1]) return true;
  } while (mask.advance(index));
  return false;
}

// Attention and the backward of a softmax take -inf in their stride, so it explains nothing there.
bool is_spent_mask(const Scene& scene, const Operand& operand) {
  if (!scene.call || !operand.name || operand.census.kinds() != kBelow) return false;
  if (!std::strcmp(operand.name, "attn_mask")) return scene.node || !has_closed_row(operand.view);
  const char* name = scene.call->name;
  return scene.node && std::strncmp(operand.name, "grad", 4) &&
         (std::strstr(name, "softmax_backward") || std::strstr(name, "nll_loss"));
}

// The operand that best accounts for the result, and the source of its values.
Source likeliest(const Scene& scene, const Operand& result, unsigned& kinds) {
  const auto is_bad = [](const Operand& each) { return each.census.total() != 0; };
  int64_t index[kMostDims];
  const bool has_index = scene.is_pointwise &&
                         std::count_if(scene.operands.begin(), scene.operands.end(), is_bad) > 1 &&
                         result.view.find(worst_of(result.census), index);
  Source best;
  std::tuple<bool, bool, Cause, int64_t> best_score;
  for (const Operand& each : scene.operands) {
    const Source source =
        is_bad(each) && !is_spent_mask(scene, each) ? trace(scene, each) : Source{};
    if (!source.origin) continue;
    const bool is_there =
        has_index && (!each.lines_up_with(result.view) || each.at(index, result.view.ndim).kinds());
    const bool is_alike = result.census.nan ? each.census.nan : each.census.kinds() != kNan;
    const Origin& culprit = source.origin->culprit();
    const auto score = std::tuple(is_there, is_alike, culprit.cause, -culprit.number);
    if (!best.origin || score > best_score) {
      best = source, best_score = score, kinds = each.census.kinds();
    }
  }
  return best;
}

}  // namespace

Source trace(const Scene& scene, const Operand& operand) {
  const bool is_kept = operand.is_tensor && operand.view.storage;
  if (is_kept) {
    if (Source known = source_of(operand.view, operand.census.kinds()); known.origin) return known;
  }
  // A Python number reaches many operators as a tensor with no dimensions.
  const bool is_number =
      !operand.is_tensor || (!operand.view.ndim && operand.view.type == Type::kDouble);
  Source source = make(is_number ? Cause::kConstant : Cause::kOutside, scene, operand);
  source.is_mixed = !is_number && torchdbg_nan_told.is_compiled;
  if (is_kept && !is_number && source.origin) mark(operand.view, operand.census.kinds(), source);
  return source;
}

Source blame(const Scene& scene, uint32_t flags, const Operand& result) {
  if (flags & kAllocating) return make(Cause::kUnwritten, scene, result);
  if (flags & kImporting) {
    const bool is_sentinel = !result.view.ndim && !result.census.nan;
    return make(is_sentinel ? Cause::kConstant : Cause::kOutside, scene, result);
  }
  unsigned given = 0;
  Source source = likeliest(scene, result, given);
  if (!source.origin) {
    const bool is_blind = std::any_of(scene.operands.begin(), scene.operands.end(),
                                      [](const Operand& each) { return each.is_unread(); });
    source = make(is_blind ? Cause::kOutside : Cause::kComputed, scene, result);
    source.is_mixed = true;
    return source;
  }
  const unsigned added = result.census.kinds() & ~given;
  const bool is_culprit = source.origin->cause == Cause::kComputed;
  int64_t index[kMostDims];
  if (scene.is_pointwise && (!is_culprit || added) &&
      find_fresh(scene, result, is_culprit ? (added & kNan ? +kNan : added) : kAny, index)) {
    return make(Cause::kComputed, scene, result, nullptr, index);
  }
  const bool only_passes = flags & (kPointwise | kMoving);
  const bool has_turned = added & kNan || (added && !only_passes && source.origin->is_mask());
  // NaN is as far as it goes, so a chain of origins stays short.
  if (has_turned && !(source.origin->parent && source.origin->kinds & kNan)) {
    source.origin = make(Cause::kComputed, scene, result, source.origin).origin;
  }
  source.is_mixed |= !only_passes;
  return source;
}

}  // namespace torchdbg
