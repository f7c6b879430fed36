// A stand-in for a file of the wheel, with one function for each way that an overlay can go wrong.
#include "toy.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace {
struct Registration {
  explicit Registration(void (*init)(), const char* file, int line) {
    registrations();
    located(file, line);
    init();
  }
};

std::string make_greeting() { return std::string("hello ") + "there, at some length"; }
std::string greeting = make_greeting();
long counter;
long budget = 1000;
const char* const names[] = {"one", "three"};
thread_local long per_thread = 100;
thread_local std::string per_thread_text = "made";
}  // namespace

int* pointer_to_hidden = &hidden_number;

API long is_optimised() {
  std::getenv("");  // Makes the function long enough for a jump.
#ifdef __OPTIMIZE__
  return 1;
#else
  return 0;
#endif
}

API long count() { return counter += std::atol("1"); }
API long spend() { return budget -= std::atol("1"); }
API long count_in_thread() { return per_thread += std::atol("1"); }
API long grow_in_thread() { return per_thread_text.append("!").size(); }
API long greeting_size() { return greeting.size() + std::atol("0"); }
API long name_size() { return std::string(names[std::atol("1")]).size(); }
API long use_hidden() { return hidden_neighbour() + *pointer_to_hidden + std::atol("0"); }
API long checked() { return located(__FILE__, __LINE__) + std::atol("0"); }

API long once() {
  static const long first = registrations();
  return first;
}

API long catch_own() {
  try {
    throw std::runtime_error(greeting);
  } catch (const std::exception& error) {
    return std::string(error.what()).size();
  }
}

// The optimiser sees which registers this leaves alone, and its caller relies on that.
__attribute__((noinline, noclone)) static long leaf(long x) {
  return (x * x + 7) ^ (x >> 3) * 12345;
}
API long use_leaf() {
  const long x = std::atol("77");
  return leaf(x) + leaf(x + 1) + leaf(x + 2) + x;
}

__attribute__((noinline, noclone)) static long calls_out() { return std::atol("5") + 1; }
API long use_calls_out() { return calls_out() + std::atol("0"); }

// The optimiser inlines this into the wrapper that is made for it.
long wrapped_kernel() { return std::atol("7") + 1; }

static void TORCH_LIBRARY_init_toy() {
  keep("wrapped", wrapper<wrapped_kernel>);
  keep("lambda", [] { return std::atol("20") + 1; });
}
static Registration registration(TORCH_LIBRARY_init_toy, __FILE__, __LINE__);
