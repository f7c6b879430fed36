#include "elements.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "../watcher/torch.h"

namespace torchdbg {
namespace {

struct Format {
  const char* name;
  int64_t size;
  // Of a real number, or of one part of a complex one.
  int64_t width = 0;
  // The exponent's bits, for each value in a word.
  uint64_t exponents = 0;
};

constexpr uint64_t kHalves = 0x7c007c007c007c00, kBfloats = 0x7f807f807f807f80,
                   kFloats = 0x7f8000007f800000, kDoubles = 0x7ff0000000000000;
constexpr Format kFormats[] = {{"float16", 2, 2, kHalves},
                               {"bfloat16", 2, 2, kBfloats},
                               {"float32", 4, 4, kFloats},
                               {"float64", 8, 8, kDoubles},
                               {"complex32", 4, 2, kHalves},
                               {"complex64", 8, 4, kFloats},
                               {"complex128", 16, 8, kDoubles},
                               {"bool", 1},
                               {"uint8", 1},
                               {"int8", 1},
                               {"int16", 2},
                               {"int32", 4},
                               {"int64", 8},
                               {"other", 1}};

const Format& format_of(Type type) { return kFormats[static_cast<int>(type)]; }

// Adding 1 to an exponent of all ones carries into the sign's place, whatever the width.
__attribute__((target_clones("avx2", "default"))) bool has_bad(const char* start, int64_t size,
                                                               uint64_t exponents) {
  using Words = uint64_t __attribute__((vector_size(32), aligned(1), may_alias));
  const uint64_t ones = exponents & ~(exponents << 1), signs = exponents + ones;
  Words even = {}, odd = {};
  int64_t at = 0;
  for (; at + 64 <= size; at += 64) {
    even |= (*reinterpret_cast<const Words*>(start + at) & exponents) + ones;
    odd |= (*reinterpret_cast<const Words*>(start + at + 32) & exponents) + ones;
  }
  even |= odd;
  uint64_t sum = even[0] | even[1] | even[2] | even[3];
  for (; at + 8 <= size; at += 8) sum |= (field<uint64_t>(start, at) & exponents) + ones;
  for (; at < size; at += 2) {
    sum |= ((uint64_t{field<uint16_t>(start, at)} << at % 8 * 8) & exponents) + ones;
  }
  return sum & signs;
}

template <typename Bits>
__attribute__((always_inline)) inline void count_as(const char* start, int64_t size, Bits infinity,
                                                    Census& census) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  // Counters as narrow as the values fill the vectors, and in a block they cannot overflow.
  constexpr int64_t kBlock = 1 << 15;
  for (int64_t first = 0; first < size; first += kBlock) {
    Bits nan = 0, above = 0, below = 0;
    for (int64_t at = first, end = std::min(size, first + kBlock); at < end; at += sizeof(Bits)) {
      const auto bits = field<Bits>(start, at);
      nan += Bits(bits & ~kSign) > infinity;
      above += bits == infinity;
      below += bits == Bits(infinity | kSign);
    }
    census.nan += nan, census.above += above, census.below += below;
  }
}

__attribute__((target_clones("avx2", "default"))) void count(const char* start, int64_t size,
                                                             const Format& format, Census& census) {
  if (format.width == 2) count_as<uint16_t>(start, size, format.exponents, census);
  if (format.width == 4) count_as<uint32_t>(start, size, format.exponents, census);
  if (format.width == 8) count_as<uint64_t>(start, size, format.exponents, census);
}

double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double special = fraction ? NAN : INFINITY;
  const double size = exponent == 31
                          ? special
                          : (exponent ? (1024 + fraction) * double(1 << (exponent - 1)) : fraction);
  return (bits >> 15 ? -size : size) / (1 << 24);
}

double from_bfloat(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  return field<float>(reinterpret_cast<const char*>(&wide), 0);
}

bool has_flag(const char* object, const int64_t (&flag)[2]) { return object[flag[0]] & flag[1]; }

bool is_sparse(const char* tensor) {
  return setup.coo_values > 0 && !std::strcmp(class_of(tensor), "N2at16SparseTensorImplE");
}

}  // namespace

unsigned Number::kinds() const {
  const auto of = [](double part) -> unsigned {
    return std::isfinite(part) ? 0 : std::isnan(part) ? +kNan : part > 0 ? +kAbove : +kBelow;
  };
  return of(real) | of(imaginary);
}

View View::of(const char* tensor) {
  View view;
  view.storage = field<const char*>(tensor, setup.storage);
  if (!view.storage && is_sparse(tensor)) return of(field<const char*>(tensor, setup.coo_values));
  const auto code = field<uint8_t>(tensor, setup.dtype);
  view.type = Type(std::find(setup.dtypes, std::end(setup.dtypes), code) - setup.dtypes);
  view.data = view.memory = nullptr;
  view.numel = field<int64_t>(tensor, setup.numel);
  view.memory_size = view.span = view.ndim = 0;
  const int64_t* sizes = sizes_of(tensor);
  const auto ndim = field<int64_t>(tensor, setup.ndim);
  if (!sizes || ndim > kMostDims) return view;
  const int64_t* strides = sizes + std::max(ndim, setup.inline_dims);
  int64_t last = 0;
  for (view.ndim = 0; view.ndim < ndim; ++view.ndim) {
    view.sizes[view.ndim] = sizes[view.ndim], view.strides[view.ndim] = strides[view.ndim];
    last += (sizes[view.ndim] - 1) * strides[view.ndim];
  }
  if (!view.storage || !view.numel || view.type == Type::kOther || !is_on_cpu(tensor)) return view;
  view.memory = field<const char*>(view.storage, setup.storage_data);
  view.memory_size = field<int64_t>(view.storage, setup.storage_bytes);
  const int64_t offset = field<int64_t>(tensor, setup.storage_offset) * view.item_size();
  view.span = (last + 1) * view.item_size();
  // FSDP shrinks a storage under its tensors.
  if (view.memory && offset + view.span <= view.memory_size) view.data = view.memory + offset;
  return view;
}

int64_t View::item_size() const { return format_of(type).size; }

bool View::broadcasts_to(const View& other) const {
  for (int dim = 0; dim < ndim && ndim <= other.ndim; ++dim) {
    if (sizes[dim] != 1 && sizes[dim] != other.sizes[other.ndim - ndim + dim]) return false;
  }
  return ndim <= other.ndim;
}

Census View::census() const {
  Census census;
  if (!data || !is_floating()) return census;
  const Format& format = format_of(type);
  // Its memory as runs, in any order, with what is expanded taken once.
  View runs;
  runs.ndim = 0;
  int64_t length = 1, repeats = 1;
  bool is_taken[kMostDims] = {};
  for (int dim = ndim; dim--;) {
    if (is_taken[dim] || sizes[dim] == 1 || strides[dim] != length) continue;
    is_taken[dim] = true, length *= sizes[dim], dim = ndim;
  }
  for (int dim = 0; dim < ndim; ++dim) {
    if (is_taken[dim] || sizes[dim] == 1) continue;
    if (!strides[dim]) repeats *= sizes[dim];
    if (strides[dim]) runs.sizes[runs.ndim] = sizes[dim], runs.strides[runs.ndim++] = strides[dim];
  }
  // With small gaps it is quicker to look at those too.
  const int64_t size = length * format.size;
  if (runs.ndim && span <= 8 * numel / repeats * format.size &&
      !has_bad(data, span, format.exponents)) {
    return census;
  }
  int64_t index[kMostDims] = {};
  do {
    const char* start = data;
    for (int dim = 0; dim < runs.ndim; ++dim) start += index[dim] * runs.strides[dim] * format.size;
    if (has_bad(start, size, format.exponents)) count(start, size, format, census);
  } while (runs.advance(index));
  return {census.nan * repeats, census.above * repeats, census.below * repeats};
}

Number View::at(const int64_t* index, int length) const {
  int64_t offset = 0;
  for (int dim = 0; dim < ndim; ++dim) {
    if (sizes[dim] != 1) offset += index[length - ndim + dim] * strides[dim] * item_size();
  }
  const auto get = [&](auto kind, int part = 0) {
    return field<decltype(kind)>(data, offset + part * sizeof kind);
  };
  switch (type) {
    case Type::kHalf:
      return {from_half(get(uint16_t{}))};
    case Type::kBfloat:
      return {from_bfloat(get(uint16_t{}))};
    case Type::kFloat:
      return {get(float{})};
    case Type::kDouble:
      return {get(double{})};
    case Type::kComplexHalf:
      return {from_half(get(uint16_t{})), from_half(get(uint16_t{}, 1))};
    case Type::kComplexFloat:
      return {get(float{}), get(float{}, 1)};
    case Type::kComplexDouble:
      return {get(double{}), get(double{}, 1)};
    case Type::kChar:
      return {double(get(int8_t{}))};
    case Type::kShort:
      return {double(get(int16_t{}))};
    case Type::kInt:
      return {double(get(int32_t{}))};
    case Type::kLong:
      return {double(get(int64_t{}))};
    default:
      return {double(get(uint8_t{}))};
  }
}

bool View::advance(int64_t* index) const {
  for (int dim = ndim; dim--; index[dim] = 0) {
    if (++index[dim] < sizes[dim]) return true;
  }
  return false;
}

bool View::find(unsigned kinds, int64_t* index) const {
  std::fill_n(index, ndim, 0);
  do {
    if (at(index, ndim).kinds() & kinds) return true;
  } while (advance(index));
  return false;
}

const char* name_of(Type type) { return format_of(type).name; }

bool is_on_cpu(const char* tensor) { return field<int8_t>(tensor, setup.device) == 0; }

bool is_wrapper(const char* tensor) {
  const auto storage = field<const char*>(tensor, setup.storage);
  if (storage && sizes_of(tensor) && field<const char*>(storage, setup.storage_data)) return false;
  return field<int64_t>(tensor, setup.numel) && !is_sparse(tensor);
}

bool is_parameter(const char* tensor) {
  const auto state = field<const char*>(tensor, setup.autograd);
  return state && has_flag(state, setup.requires_grad);
}

bool has_history(const char* tensor) {
  const auto state = field<const char*>(tensor, setup.autograd);
  return state && field<const char*>(state, setup.grad_fn);
}

}  // namespace torchdbg
