// A stand-in for a file of the wheel, with one function for each way that an overlay can go wrong.
#include <cstdlib>
#include <stdexcept>
#include <string>

#define API extern "C" __attribute__((visibility("default")))

int registrations();
int hidden_neighbour();
extern int hidden_number;

namespace {
struct Registration {
  Registration() { registrations(); }
} registration;

std::string greeting = std::string("hello ") + "there, at some length";
long counter;
thread_local long per_thread = 100;
}  // namespace

// Exported, but no use as anchors, since the overlay has its own.
namespace toy {
__attribute__((visibility("default"))) thread_local int exported_thread_local;
__attribute__((visibility("default"))) int anchor() { return exported_thread_local; }
}  // namespace toy

API long is_optimised() {
  std::getenv("");  // Makes the function long enough for a jump.
#ifdef __OPTIMIZE__
  return 1;
#else
  return 0;
#endif
}

API long count() { return counter += std::atol("1"); }
API long count_in_thread() { return per_thread += std::atol("1"); }
API long greeting_size() { return greeting.size() + std::atol("0"); }
API long use_hidden() { return hidden_neighbour() + hidden_number; }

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
API long use_leaf(long x) { return leaf(x) + leaf(x + 1) + std::atol("0"); }
