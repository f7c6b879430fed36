#include "names.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace torchdbg {
namespace {

bool consume(std::string_view& text, std::string_view prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Takes one <length><identifier> from the front. Empty if there is none.
std::string_view consume_identifier(std::string_view& text) {
  size_t digits = 0;
  size_t length = 0;
  while (digits < text.size() && text[digits] >= '0' && text[digits] <= '9') {
    length = length * 10 + (text[digits++] - '0');
    if (length > text.size()) return {};
  }
  if (digits + length > text.size()) return {};
  const auto identifier = text.substr(digits, length);
  text.remove_prefix(digits + length);
  return identifier;
}

}  // namespace

std::string demangle(std::string_view symbol) {
  std::string name(symbol);
  // Without the prefix, a C function called "f" would come back as "float".
  if (!consume(symbol, "_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

std::string leading_name(std::string_view symbol) {
  if (!consume(symbol, "_Z")) return std::string(symbol.substr(0, symbol.find('.')));
  consume(symbol, "Z");  // A local entity goes by the function that holds it.
  const bool nested = consume(symbol, "N");
  consume(symbol, "K");
  std::string name = consume(symbol, "St") ? "std" : "";
  while (true) {
    consume(symbol, "L");
    const auto identifier = consume_identifier(symbol);
    if (identifier.empty()) break;
    if (identifier.substr(0, 10) != "_GLOBAL__N") {
      if (!name.empty()) name += "::";
      name += identifier;
    }
    if (!nested) break;
  }
  return name;
}

}  // namespace torchdbg
