// The rest of toy.cpp's library. It is built under the same name, and has a static of the same
// name.
#include <map>
#include <string>

#include "toy.h"

namespace {
long counter = 5000;

auto& kernels() {
  static std::map<std::string, long (*)()> all;
  return all;
}
}  // namespace

int hidden_number = 30;
int hidden_neighbour() { return 12; }
long touch_counter() { return ++counter; }
long located(const char*, int line) { return line > 0; }
void keep(const char* name, long (*kernel)()) { kernels()[name] = kernel; }

int registrations() {
  static int made;
  return ++made;
}

API long registered() { return registrations(); }
API long call_wrapped() { return kernels().at("wrapped")(); }
API long call_lambda() { return kernels().at("lambda")(); }
