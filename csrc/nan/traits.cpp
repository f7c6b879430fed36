#include "traits.h"

#include <algorithm>
#include <cstdio>

#include "../watcher/torch.h"

namespace torchdbg {
namespace {

// Names have no underscores at either end, so `add` stands for add_ too. An operator that is in
// no list is checked all the same: its inputs are then shown as ranges, not as single elements.
constexpr struct {
  uint32_t flags;
  const char* names;
} kLists[] = {
    {kPointwise,
     " abs absolute acos acosh add addcdiv addcmul angle arccos arccosh arcsin arctanh asin asinh "
     "atan atan2 atanh ceil celu clamp clamp_max clamp_min clip copysign cos cosh digamma div "
     "divide dropout elu erf erfc erfinv exp exp2 expm1 float_power floor floor_divide fmax fmin "
     "fmod frac gelu gelu_backward hardtanh hypot i0 ldexp leaky_relu lerp lgamma log log10 log1p "
     "log2 log_sigmoid logaddexp logit logit_backward maximum minimum mish mul multiply "
     "nan_to_num neg negative pow reciprocal relu remainder round rsqrt rsub sgn sigmoid "
     "sigmoid_backward silu silu_backward sin sinh softplus special_ndtri special_xlog1py sqrt "
     "square sub subtract tan tanh tanh_backward threshold_backward true_divide trunc xlogy "},
    {kPointwise | kMoving, " clone contiguous copy fill masked_fill to to_copy type_as where "},
    {kMoving,
     " amax amin cat concat concatenate constant_pad_nd diag diag_embed embedding flatten flip "
     "full "
     "full_like gather hstack index index_copy index_fill index_put index_put_impl index_select "
     "masked_scatter masked_select new_full pad pad_sequence repeat repeat_interleave reshape roll "
     "scalar_tensor scatter sort stack take take_along_dim tile topk tril triu vstack "},
    {kOverwriting,
     " bernoulli cauchy copy exponential fill geometric log_normal normal random uniform zero "},
    {kAllocating | kOverwriting,
     " empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize "
     "resize_as "},
    {kImporting | kOverwriting, " lift_fresh set "},
    // tolist() and numpy() begin with resolve_conj.
    {kExporting, " item local_scalar_dense resolve_conj "},
    {kChoosing, " argmax argmin multinomial topk "},
    {kKeeping, " clone contiguous relu reshape select_backward threshold_backward zeros "},
    {kSeeding, " ones_like "},
    {kScaling, " amp_foreach_non_finite_check_and_unscale amp_update_scale "},
};

bool begins(const char* text, const char* start) {
  return !std::strncmp(text, start, std::strlen(start));
}

uint32_t flags_of(const char* name) {
  if (std::strstr(name, "c10d")) return kCollective;
  if (begins(name, "aten::_foreach_")) return kLooping;
  if (!begins(name, "aten::")) return 0;
  name += std::strlen("aten::");
  name += *name == '_';
  const int length = std::strlen(name);
  char word[80];
  std::snprintf(word, sizeof word, " %.*s ", length - (length && name[length - 1] == '_'), name);
  uint32_t flags = 0;
  for (const auto& each : kLists) flags |= std::strstr(each.names, word) ? each.flags : 0;
  return flags;
}

}  // namespace

Traits traits_of(const Call& call) {
  Traits traits{call.schema, call.name, flags_of(call.name), 0, 0};
  if (!std::strcmp(call.name, "aten::max") && !std::strcmp(overload_of(call), "dim")) {
    traits.flags |= kChoosing;
  }
  const bool has_outs = begins(call.name, "aten::") && call.name[std::strlen(call.name) - 1] != '_';
  for (size_t index = 0; index < std::min<size_t>(call.argument_count, 64); ++index) {
    const auto alias = field<const char*>(argument_of(call, index), setup.argument_alias);
    // The schemas of the normalisations do not own up to it.
    const bool is_statistic = begins(argument_name(call, index), "running_");
    if (!is_statistic && !(alias && alias[setup.alias_is_write])) continue;
    traits.written |= uint64_t{1} << index;
    if (!is_statistic && (has_outs || traits.flags & kOverwriting)) {
      traits.unread |= uint64_t{1} << index;
    }
  }
  return traits;
}

}  // namespace torchdbg
