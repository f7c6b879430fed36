#include "kernels.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include "torch.h"

namespace torchdbg {
namespace {

constexpr char kChooser[] = "_ZN2at6native16DispatchStubImpl12get_call_ptrE";

// It takes the stub, the device type, and a pointer for each CPU variant that was built.
using Chooser = uint64_t (*)(void*, int8_t, void*, void*, void*, void*);
Chooser original;
void (*tell)(uint64_t);
uint64_t bias;

uint64_t choose(void* stub, int8_t device, void* a, void* b, void* c, void* d) {
  const uint64_t kernel = original(stub, device, a, b, c, d);
  if (device == 0) tell(kernel - bias);
  return kernel;
}

uint64_t dynamic_entry(const link_map& library, int64_t tag) {
  const ElfW(Dyn)* entry = library.l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

void redirect(const link_map& library, int64_t table_tag, int64_t size_tag) {
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_entry(library, DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(dynamic_entry(library, DT_STRTAB));
  const auto* table = reinterpret_cast<const ElfW(Rela)*>(dynamic_entry(library, table_tag));
  const size_t count = dynamic_entry(library, size_tag) / sizeof *table;
  for (const auto* each = table; each < table + count; ++each) {
    const auto type = ELF64_R_TYPE(each->r_info);
    if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
    const auto& symbol = symbols[ELF64_R_SYM(each->r_info)];
    if (!symbol.st_value || std::strncmp(names + symbol.st_name, kChooser, sizeof kChooser - 1)) {
      continue;
    }
    original = reinterpret_cast<Chooser>(bias + symbol.st_value);
    const Chooser ours = choose;
    // The table may be read-only by now.
    const int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (memory < 0) return;
    [[maybe_unused]] const auto written = pwrite(memory, &ours, sizeof ours, bias + each->r_offset);
    close(memory);
    return;
  }
}

}  // namespace

void watch_kernels(void (*listener)(uint64_t offset)) {
  const link_map* library;
  if (dlinfo(torch.library, RTLD_DI_LINKMAP, &library)) return;
  tell = listener;
  bias = library->l_addr;
  redirect(*library, DT_JMPREL, DT_PLTRELSZ);
  if (!original) redirect(*library, DT_RELA, DT_RELASZ);
}

}  // namespace torchdbg
