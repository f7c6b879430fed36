// What toy.cpp takes from toy_neighbour.cpp.
#pragma once

#define API extern "C" __attribute__((visibility("default")))

int registrations();
int hidden_neighbour();
long located(const char* file, int line);
void keep(const char* name, long (*kernel)());
extern int hidden_number;

template <long (*kernel)()>
long wrapper() {
  return kernel();
}
