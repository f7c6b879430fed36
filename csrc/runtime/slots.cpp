// Two things that cannot be asked afterwards: the stack at a C++ throw, and where OpenMP first
// made threads. We hear of both by standing in the libraries' own tables of imported functions.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "interpreter.h"

extern "C" {

// Field for field the same as _Throw in agent/recorder/throws.py.
struct Throw {
  int64_t serial;
  int64_t depth;
  void* callers[128];
  char message[256];
};

Throw torchdbg_throws[16];
}

namespace {

// The Itanium ABI's description of a class.
struct TypeInfo {
  const TypeInfo* const* table;
  const char* name;
  const TypeInfo* only_base;
  const TypeInfo* first_base;
  long first_base_place;
};

void (*real_throw)(void*, const TypeInfo*, void (*)(void*));
void* on_openmp;
std::atomic<int64_t> throw_count;

const TypeInfo* base_at_start(const TypeInfo* type) {
  const char* form = type->table[-1]->name;
  if (std::strstr(form, "__si_class")) return type->only_base;
  const bool is_at_start = std::strstr(form, "__vmi_class") && !(type->first_base_place & ~2);
  return is_at_start ? type->first_base : nullptr;
}

// Each of these starts with a pointer to its message. what() can be slow, or take the GIL.
const char* message_of(void* error, const TypeInfo* type) {
  for (; type; type = base_at_start(type)) {
    for (const char* known :
         {"N3c105ErrorE", "N5torch12PyTorchErrorE", "St13runtime_error", "St11logic_error"}) {
      if (!std::strcmp(type->name, known)) return static_cast<const char**>(error)[1];
    }
    if (!std::strcmp(type->name, "St9bad_alloc")) return "std::bad_alloc";
  }
  return nullptr;
}

void on_throw(void* error, const TypeInfo* type, void (*destroy)(void*)) {
  if (const char* message = message_of(error, type); message && *message) {
    const int64_t serial = ++throw_count;
    Throw& kept = torchdbg_throws[serial % std::size(torchdbg_throws)];
    kept.depth = backtrace(kept.callers, std::size(kept.callers));
    std::strncpy(kept.message, message, sizeof kept.message - 1);
    kept.serial = serial;
  }
  real_throw(error, type, destroy);
}

int tell_of_openmp(void* callback) {
  void* result = torchdbg_interpreter.call(callback, nullptr);
  torchdbg_interpreter.release(result);
  return result ? 0 : -1;
}

// Python makes the call on its main thread, as the operator returns.
int on_new_thread(pthread_t* thread, const pthread_attr_t* how, void* (*run)(void*), void* given) {
  if (on_openmp && syscall(SYS_gettid) == getpid()) {
    torchdbg_interpreter.call_later(tell_of_openmp, on_openmp);
    on_openmp = nullptr;
  }
  return pthread_create(thread, how, run, given);
}

void store(const dl_phdr_info& library, void** slot, void* value) {
  const auto page = reinterpret_cast<uintptr_t>(slot) & -uintptr_t(getpagesize());
  const bool is_sealed =
      std::any_of(library.dlpi_phdr, library.dlpi_phdr + library.dlpi_phnum, [&](auto& part) {
        const uintptr_t end = library.dlpi_addr + part.p_vaddr + part.p_memsz;
        return part.p_type == PT_GNU_RELRO && page + getpagesize() <= end;
      });
  if (is_sealed && mprotect(reinterpret_cast<void*>(page), 1, PROT_READ | PROT_WRITE)) return;
  *slot = value;
  if (is_sealed) mprotect(reinterpret_cast<void*>(page), 1, PROT_READ);
}

// Only a slot that holds this very function changes, so a library with its own copy keeps it.
void replace(const dl_phdr_info& library, void* function, void* ours) {
  uintptr_t tags[DT_NUM] = {}, relative = 0;
  for (auto* part = library.dlpi_phdr; part < library.dlpi_phdr + library.dlpi_phnum; ++part) {
    if (part->p_type != PT_DYNAMIC) continue;
    auto* each = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr + part->p_vaddr);
    for (; each->d_tag; ++each) {
      if (each->d_tag < DT_NUM) tags[each->d_tag] = each->d_un.d_val;
      if (each->d_tag == DT_RELACOUNT) relative = each->d_un.d_val;
    }
  }
  const auto scan = [&](uintptr_t table, size_t size, size_t skipped) {
    // The loader adds the library's address only where it can write.
    if (table < library.dlpi_addr) table += library.dlpi_addr;
    const auto* entries = reinterpret_cast<const ElfW(Rela)*>(table);
    for (size_t index = skipped; index < size / sizeof *entries; ++index) {
      const auto kind = ELF64_R_TYPE(entries[index].r_info);
      if (kind != R_X86_64_JUMP_SLOT && kind != R_X86_64_GLOB_DAT) continue;
      auto** slot = reinterpret_cast<void**>(library.dlpi_addr + entries[index].r_offset);
      if (*slot == function) store(library, slot, ours);
    }
  };
  scan(tags[DT_JMPREL], tags[DT_PLTRELSZ], 0);
  scan(tags[DT_RELA], tags[DT_RELASZ], relative);
}

int visit(dl_phdr_info* library, size_t, void*) {
  static const void* seen[4096];
  static size_t count;
  if (count == std::size(seen) || std::count(seen, seen + count, library->dlpi_phdr)) return 0;
  seen[count++] = library->dlpi_phdr;
  replace(*library, reinterpret_cast<void*>(real_throw), reinterpret_cast<void*>(on_throw));
  if (std::strstr(library->dlpi_name, "/libgomp")) {
    replace(*library, reinterpret_cast<void*>(pthread_create),
            reinterpret_cast<void*>(on_new_thread));
  }
  return 0;
}

}  // namespace

// Covers the libraries that have been loaded since the last call. Call it with the GIL held.
extern "C" void torchdbg_take_slots(void* openmp_callback) {
  if (!real_throw) {
    void* owner = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    real_throw = reinterpret_cast<decltype(real_throw)>(owner ? dlsym(owner, "__cxa_throw") : 0);
    if (!real_throw) return;
    void* caller;
    backtrace(&caller, 1);  // Its first use loads a library.
    on_openmp = openmp_callback;
  }
  dl_iterate_phdr(visit, nullptr);
}
