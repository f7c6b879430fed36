// A growing string. The watcher must not bring a libstdc++ of its own into the target.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace torchdbg {

// It has no destructor, so that it can be a thread-local.
struct Text {
  char* data = nullptr;
  size_t size = 0, capacity = 0;

  void add(const char* more, size_t length) {
    if (size + length >= capacity) {
      char* grown = static_cast<char*>(std::realloc(data, 2 * (size + length) + 64));
      if (!grown) return;
      data = grown;
      capacity = 2 * (size + length) + 64;
    }
    std::memcpy(data + size, more, length);
    data[size += length] = 0;
  }
  void add(const char* more) { add(more, std::strlen(more)); }
  void add_number(int64_t number) {
    char digits[24];
    add(digits, std::snprintf(digits, sizeof digits, "%ld", number));
  }
  // As a JSON string, or null.
  void add_quoted(const char* text) {
    if (!text) return add("null");
    add("\"");
    for (; *text; ++text) {
      char escaped[8];
      if (*text == '"' || *text == '\\' || static_cast<unsigned char>(*text) < ' ') {
        add(escaped, std::snprintf(escaped, sizeof escaped, "\\u%04x", *text));
      } else {
        add(text, 1);
      }
    }
    add("\"");
  }
  void cut(size_t length) {
    size = length;
    add("", 0);
  }
};

inline uint64_t hash_of(const char* text, uint64_t hash = 0xcbf29ce484222325) {
  for (; text && *text; ++text) hash = (hash ^ static_cast<unsigned char>(*text)) * 0x100000001b3;
  return (hash ^ (text ? 0xff : 0xfe)) * 0x100000001b3;
}

}  // namespace torchdbg
