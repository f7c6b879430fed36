// A tensor's elements, read straight from its memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace torchdbg {

// In the order of Setup::dtypes.
enum class Type : uint8_t {
  kHalf,
  kBfloat,
  kFloat,
  kDouble,
  kComplexHalf,
  kComplexFloat,
  kComplexDouble,
  kBool,
  kByte,
  kChar,
  kShort,
  kInt,
  kLong,
  kOther,
};

enum Bad : unsigned { kNan = 1, kAbove = 2, kBelow = 4 };

// How many values are NaN, inf and -inf. A complex element has two values.
struct Census {
  int64_t nan = 0, above = 0, below = 0;

  int64_t total() const { return nan + above + below; }
  unsigned kinds() const {
    return (nan ? +kNan : 0) | (above ? +kAbove : 0) | (below ? +kBelow : 0);
  }
};

struct Number {
  double real = 0, imaginary = 0;

  unsigned kinds() const;
};

constexpr int kMostDims = 12;

struct View {
  // Null if the elements cannot be read.
  const char* data;
  // Only a name for it, since it may have been freed. It had this memory.
  const char *storage, *memory;
  int64_t memory_size;
  Type type;
  int ndim;
  int64_t numel;
  // The bytes from its first element to the end of its last.
  int64_t span;
  int64_t sizes[kMostDims], strides[kMostDims];

  // A sparse tensor gives its values.
  static View of(const char* tensor);

  bool is_floating() const { return type <= Type::kComplexDouble; }
  bool is_complex() const { return is_floating() && type >= Type::kComplexHalf; }
  int64_t item_size() const;
  bool fills_storage() const { return span == numel * item_size() && span == memory_size; }
  bool is_copy() const { return data < memory || data >= memory + memory_size; }
  bool broadcasts_to(const View& other) const;

  // One quick pass if all is finite, which is all that a healthy run pays for.
  Census census() const;
  // `index` has `ndim` numbers, or more, as broadcasting has it.
  Number at(const int64_t* index, int length) const;
  // Moves to the next element, and is false after the last.
  bool advance(int64_t* index) const;
  // Finds the first element that is of one of these kinds.
  bool find(unsigned kinds, int64_t* index) const;
};

const char* name_of(Type type);
bool is_on_cpu(const char* tensor);
// It has elements, but another tensor holds them, as under vmap and in a subclass that wraps.
bool is_wrapper(const char* tensor);
bool is_parameter(const char* tensor);
bool has_history(const char* tensor);

}  // namespace torchdbg
