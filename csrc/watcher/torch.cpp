#include "torch.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

namespace torchdbg {

Torch torch;

bool Torch::find() {
  // Debian's has a version after its name.
  const char* path = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* each, size_t, void* found) -> int {
        if (!std::strstr(each->dlpi_name, "/libtorch_cpu.so")) return 0;
        *static_cast<const char**>(found) = each->dlpi_name;
        return 1;
      },
      &path);
  library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  const auto get = [this](auto& slot, const char* symbol) {
    slot = reinterpret_cast<std::remove_reference_t<decltype(slot)>>(dlsym(library, symbol));
    return slot != nullptr;
  };
  return library && get(add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE") &&
         get(disable_callback, "_ZN2at15disableCallbackEm") &&
         get(enable_callback, "_ZN2at16reenableCallbackEm") &&
         get(name, "_ZNK2at14RecordFunction4nameEv") &&
         get(input_count, "_ZNK2at14RecordFunction10num_inputsEv") &&
         get(output_count, "_ZNK2at14RecordFunction11num_outputsEv") &&
         get(thread_id, "_ZN2at14RecordFunction15currentThreadIdEv") &&
         get(next_node, "_ZN2at15sequence_number4peekEv") &&
         get(undefined_tensor, "_ZN3c1019UndefinedTensorImpl10_singletonE");
}

namespace {

constexpr size_t kMostItems = 1024, kLongestString = 512;

// `reserved` values stay free for those that must follow this one.
void keep(Thread& thread, const char* ivalue, size_t reserved) {
  const auto payload = field<const char*>(ivalue, 0);
  const int64_t tag = field<uint32_t>(ivalue, 8);
  const size_t index = thread.value_count++;
  const size_t room = kMostValues - thread.value_count - reserved;
  Value& value = thread.values[index];
  value = {Kind::kOther, 0, 1, {}};
  value.pointer = payload;

  if (tag == setup.tag_tensor) {
    value.kind = payload == torch.undefined_tensor ? Kind::kNone : Kind::kTensor;
  } else if (tag == setup.tag_integer) {
    value.kind = Kind::kInteger;
  } else if (tag == setup.tag_none) {
    value.kind = Kind::kNone;
  } else if (tag == setup.tag_real) {
    value.kind = Kind::kReal;
  } else if (tag == setup.tag_bool) {
    value.kind = Kind::kBool;
    value.integer = ivalue[0] != 0;
  } else if (tag == setup.tag_device) {
    value.kind = Kind::kDevice;
  } else if (tag == setup.tag_list) {
    const auto begin = field<const char*>(payload, setup.list_items);
    const size_t length = (field<const char*>(payload, setup.list_items + 8) - begin) / kIValueSize;
    value.kind = Kind::kList;
    value.integer = length;
    value.count = std::min({length, kMostItems, room});
    for (size_t item = 0; item < value.count; ++item) {
      keep(thread, begin + item * kIValueSize, reserved + value.count - item - 1);
    }
  } else if (tag == setup.tag_string) {
    const auto text = field<const char*>(payload, setup.string_text);
    const size_t length = strnlen(text, kLongestString);
    const bool fits = length < kLongestString && thread.character_count + length < kMostCharacters;
    value.kind = fits ? Kind::kString : Kind::kNoRoom;
    if (fits) {
      value.count = length;
      value.pointer = std::strcpy(thread.characters + thread.character_count, text);
      thread.character_count += length + 1;
    }
  } else if (tag == setup.tag_complex) {
    value.kind = room >= 2 ? Kind::kComplex : Kind::kNoRoom;
    for (; room >= 2 && value.count < 2; ++value.count) {
      Value& part = thread.values[thread.value_count++];
      part = {Kind::kReal, 0, 1, {}};
      part.real = field<double>(payload, setup.complex_value + 8 * value.count);
    }
  }
  value.span = thread.value_count - index;
}

}  // namespace

void keep_values(Thread& thread, const char* end, size_t count) {
  for (; count; --count) keep(thread, end - count * kIValueSize, count - 1);
}

}  // namespace torchdbg
