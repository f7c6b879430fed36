#include "condition.h"

#include <initializer_list>

#include "torch.h"

namespace torchdbg {
namespace {

// Absent is what this call does not have, such as shape[2] of a matrix. It compares as false.
enum class Is { kUnknown, kAbsent, kNone, kInteger, kReal, kString, kTensor, kSequence };

struct Result {
  Is is = Is::kUnknown;
  int64_t integer = 0;  // For a sequence, its length.
  double real = 0;
  const char* pointer = nullptr;
  // A sequence has one of these.
  const int64_t* numbers = nullptr;
  const Value* values = nullptr;
  const Node* nodes = nullptr;

  bool is_number() const { return is == Is::kInteger || is == Is::kReal; }
  long double number() const { return is == Is::kReal ? real : static_cast<long double>(integer); }
};

constexpr Result kUnknown{}, kAbsent{Is::kAbsent}, kNone{Is::kNone};

Result integer(int64_t number) { return {Is::kInteger, number}; }
Result string(const char* text) { return {Is::kString, 0, 0, text}; }

template <typename T>
const T& nth(const T* first, int64_t index) {
  while (index--) first += first->span;
  return *first;
}

Result of(const Value& value) {
  switch (value.kind) {
    case Kind::kNone:
      return kNone;
    case Kind::kBool:
    case Kind::kInteger:
      return integer(value.integer);
    case Kind::kReal:
      return {Is::kReal, 0, value.real};
    case Kind::kString:
      return string(value.pointer);
    case Kind::kTensor:
      return {Is::kTensor, 0, 0, value.pointer};
    case Kind::kList:
      if (value.count != value.integer) return kUnknown;
      return {Is::kSequence, value.count, 0, nullptr, nullptr, &value + 1};
    default:
      return kUnknown;
  }
}

Result truth(const Result& value) {
  switch (value.is) {
    case Is::kUnknown:
    case Is::kTensor:
      return kUnknown;
    case Is::kString:
      return integer(value.pointer[0] != 0);
    default:
      return integer(value.integer != 0 || value.real != 0);
  }
}

Result negation(const Result& value) {
  const Result known = truth(value);
  return known.is == Is::kUnknown ? kUnknown : integer(!known.integer);
}

Result property(Op op, const Result& value) {
  if (value.is != Is::kTensor) return kAbsent;
  const char* tensor = value.pointer;
  if (op == Op::kDtype) return integer(field<uint8_t>(tensor, setup.dtype));
  if (op == Op::kDevice) return integer(field<int8_t>(tensor, setup.device));
  const int64_t* sizes = sizes_of(tensor);
  if (!sizes) return kUnknown;
  if (op == Op::kNumel) return integer(field<int64_t>(tensor, setup.numel));
  return {Is::kSequence, field<int64_t>(tensor, setup.ndim), 0, nullptr, sizes};
}

Result arithmetic(Op op, const Result& left, const Result& right) {
  if (left.is != Is::kInteger || right.is != Is::kInteger) return kUnknown;
  const int64_t a = left.integer, b = right.integer;
  int64_t result;
  bool overflowed;
  if (op == Op::kAdd) {
    overflowed = __builtin_add_overflow(a, b, &result);
  } else if (op == Op::kSubtract) {
    overflowed = __builtin_sub_overflow(a, b, &result);
  } else if (op == Op::kMultiply) {
    overflowed = __builtin_mul_overflow(a, b, &result);
  } else {
    if (b <= 0) return kUnknown;
    const bool rounded_up = a % b < 0;  // Python rounds down.
    return integer(op == Op::kDivide ? a / b - rounded_up : a % b + rounded_up * b);
  }
  return overflowed ? kUnknown : integer(result);
}

class Judge {
 public:
  Judge(const Thread& thread, const Call& call, int64_t hits)
      : call_(call), arguments_(thread.values + call.first_value), hits_(hits) {}

  Result evaluate(const Node& node) const {
    const Node* operands = &node + 1;
    switch (node.op) {
      case Op::kUnknown:
        return kUnknown;
      case Op::kAbsent:
        return kAbsent;
      case Op::kNone:
        return kNone;
      case Op::kInteger:
        return integer(node.integer);
      case Op::kReal:
        return {Is::kReal, 0, node.real};
      case Op::kString:
        return string(node.text);
      case Op::kTuple:
        return {Is::kSequence, node.integer, 0, nullptr, nullptr, nullptr, operands};
      case Op::kArgument:
        return argument(node);
      case Op::kFirstTensor:
        return first_tensor();
      case Op::kHits:
        return integer(hits_);
      case Op::kModule:
        return call_.place && call_.place->module ? string(call_.place->module) : kNone;
      case Op::kModuleType:
        return call_.place && call_.place->module ? string(call_.place->module_type) : kNone;
      case Op::kNot:
        return negation(evaluate(*operands));
      case Op::kAnd:
      case Op::kOr:
        return connective(node.op == Op::kOr, operands);
      default:
        break;
    }
    const Result left = evaluate(*operands);
    const bool is_binary = operands->span + 1 < node.span;
    const Result right = is_binary ? evaluate(nth(operands, 1)) : kNone;
    if (left.is == Is::kAbsent || right.is == Is::kAbsent) return kAbsent;
    if (left.is == Is::kUnknown || right.is == Is::kUnknown) return kUnknown;
    return apply(node.op, left, right);
  }

 private:
  Result argument(const Node& node) const {
    Result found = kAbsent;
    if (call_.scope == Scope::kBackward) {
      if (!std::strcmp(node.text, "grad") && call_.argument_count) found = of(*arguments_);
      if (!std::strcmp(node.text, "grads")) {
        found = {Is::kSequence, call_.argument_count, 0, nullptr, nullptr, arguments_};
      }
    }
    for (size_t index = 0; call_.schema && index < call_.argument_count; ++index) {
      if (!std::strcmp(argument_name(call_, index), node.text)) found = of(nth(arguments_, index));
    }
    if (found.is != Is::kAbsent && found.is != Is::kNone) return found;
    const Result otherwise = evaluate((&node)[1]);
    const bool has_default = (&node)[1].op > Op::kAbsent;
    return found.is == Is::kAbsent || has_default ? otherwise : found;
  }

  Result first_tensor() const {
    for (const Value* each = arguments_; each < &nth(arguments_, call_.argument_count); ++each) {
      if (each->kind == Kind::kTensor) return of(*each);
    }
    return kAbsent;
  }

  // Either side can decide, so that one which needs the debugger is asked less often.
  Result connective(bool decisive, const Node* operands) const {
    bool is_known = true;
    for (int side : {0, 1}) {
      const Result value = truth(evaluate(nth(operands, side)));
      if (value.is == Is::kInteger && value.integer == decisive) return value;
      is_known &= value.is == Is::kInteger;
    }
    return is_known ? integer(!decisive) : kUnknown;
  }

  Result item(const Result& sequence, int64_t index) const {
    if (sequence.numbers) return integer(sequence.numbers[index]);
    return sequence.values ? of(nth(sequence.values, index)) : evaluate(nth(sequence.nodes, index));
  }

  Result equal(const Result& left, const Result& right) const {
    if (left.is == Is::kUnknown || right.is == Is::kUnknown) return kUnknown;
    if (left.is == Is::kAbsent || right.is == Is::kAbsent) return integer(false);
    if (left.is == Is::kNone || right.is == Is::kNone) return integer(left.is == right.is);
    if (left.is == Is::kTensor || right.is == Is::kTensor) return kUnknown;
    if (left.is_number() && right.is_number()) return integer(left.number() == right.number());
    if (left.is != right.is || left.integer != right.integer) return integer(false);
    if (left.is == Is::kString) return integer(!std::strcmp(left.pointer, right.pointer));
    for (int64_t index = 0; index < left.integer; ++index) {
      const Result same = equal(item(left, index), item(right, index));
      if (!same.integer) return same;
    }
    return integer(true);
  }

  Result contains(const Result& whole, const Result& part) const {
    if (whole.is == Is::kString && part.is == Is::kString) {
      return integer(std::strstr(whole.pointer, part.pointer) != nullptr);
    }
    if (whole.is != Is::kSequence) return whole.is == Is::kNone ? kAbsent : kUnknown;
    for (int64_t index = 0; index < whole.integer; ++index) {
      const Result same = equal(item(whole, index), part);
      if (same.integer || same.is == Is::kUnknown) return same;
    }
    return integer(false);
  }

  Result apply(Op op, const Result& left, const Result& right) const {
    const bool has_none = left.is == Is::kNone || right.is == Is::kNone;
    switch (op) {
      case Op::kShape:
      case Op::kDtype:
      case Op::kDevice:
      case Op::kNumel:
        return property(op, left);
      case Op::kLength:
        if (left.is == Is::kSequence) return integer(left.integer);
        return left.is == Is::kNone ? kAbsent : kUnknown;
      case Op::kIndex: {
        if (left.is == Is::kNone) return kAbsent;
        if (left.is != Is::kSequence || right.is != Is::kInteger) return kUnknown;
        const int64_t index = right.integer + (right.integer < 0 ? left.integer : 0);
        return 0 <= index && index < left.integer ? item(left, index) : kAbsent;
      }
      case Op::kEqual:
        return equal(left, right);
      case Op::kUnequal:
        return negation(equal(left, right));
      case Op::kLess:
      case Op::kLessOrEqual:
        if (!left.is_number() || !right.is_number()) return has_none ? kAbsent : kUnknown;
        return integer(op == Op::kLess ? left.number() < right.number()
                                       : left.number() <= right.number());
      case Op::kIn:
        return contains(right, left);
      case Op::kNotIn:
        return right.is == Is::kNone ? kAbsent : negation(contains(right, left));
      case Op::kStartsWith:
      case Op::kEndsWith: {
        if (left.is != Is::kString || right.is != Is::kString) return has_none ? kAbsent : kUnknown;
        const size_t length = std::strlen(left.pointer), wanted = std::strlen(right.pointer);
        const size_t start = op == Op::kEndsWith && length >= wanted ? length - wanted : 0;
        return integer(!std::strncmp(left.pointer + start, right.pointer, wanted));
      }
      default:
        return has_none ? kAbsent : arithmetic(op, left, right);
    }
  }

  const Call& call_;
  const Value* arguments_;
  int64_t hits_;
};

}  // namespace

Verdict judge(const Node& condition, const Thread& thread, const Call& call, int64_t hits) {
  const Result result = truth(Judge(thread, call, hits).evaluate(condition));
  if (result.is == Is::kUnknown) return Verdict::kUndecided;
  return result.integer ? Verdict::kTrue : Verdict::kFalse;
}

}  // namespace torchdbg
