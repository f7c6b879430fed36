// Seeing which per-CPU kernel each dispatch stub chooses.
#pragma once

#include <cstdint>

namespace torchdbg {

// The listener gets the kernel's address in libtorch_cpu.so's file. It hears nothing if that
// library was linked to call its own functions directly, nor of stubs called from an overlay.
void watch_kernels(void (*listener)(uint64_t offset));

}  // namespace torchdbg
