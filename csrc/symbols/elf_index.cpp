#include "elf_index.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <unordered_set>

#include "names.h"

namespace torchdbg {
namespace {

// Names are streamed, not mapped: torch's take 76 MB, which would all count as our memory.
constexpr uint64_t kChunk = 1 << 20;

bool is_function(unsigned char info) {
  return ELF64_ST_TYPE(info) == STT_FUNC || ELF64_ST_TYPE(info) == STT_GNU_IFUNC;
}

}  // namespace

ElfIndex::File::File(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status;
  if (descriptor_ < 0) throw std::runtime_error(std::strerror(errno));
  size_ = fstat(descriptor_, &status) == 0 ? status.st_size : 0;
}

ElfIndex::File::~File() { close(descriptor_); }

void ElfIndex::File::read_into(void* buffer, uint64_t offset, uint64_t size) const {
  if (pread(descriptor_, buffer, size, offset) != static_cast<ssize_t>(size)) {
    throw std::runtime_error("the file is cut short");
  }
}

template <typename T>
std::vector<T> ElfIndex::File::read(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > (size_ - offset) / sizeof(T)) {
    throw std::runtime_error("the file is cut short");
  }
  std::vector<T> items(count);
  read_into(items.data(), offset, count * sizeof(T));
  return items;
}

ElfIndex::ElfIndex(const std::string& path) : file_(path) {
  const auto header = file_.read<Elf64_Ehdr>(0, 1)[0];
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) {
    throw std::runtime_error("not a 64-bit ELF file");
  }
  segments_ = file_.read<Elf64_Phdr>(header.e_phoff, header.e_phnum);
  const auto headers = file_.read<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  if (headers.empty()) return;
  if (header.e_shstrndx >= headers.size()) throw std::runtime_error("no section names");

  const Elf64_Shdr* table = nullptr;
  for (const auto& section : headers) {
    sections_.push_back({string_at(headers[header.e_shstrndx], section.sh_name), section});
    if (section.sh_type == SHT_SYMTAB || (section.sh_type == SHT_DYNSYM && !table)) {
      table = &section;
    }
  }
  if (!table) return;
  if (table->sh_link >= headers.size()) throw std::runtime_error("no symbol names");
  has_symtab_ = table->sh_type == SHT_SYMTAB;
  strings_ = headers[table->sh_link];
  read_symbols(*table);
}

void ElfIndex::read_symbols(const Elf64_Shdr& table) {
  const uint64_t count = table.sh_size / sizeof(Elf64_Sym);
  const uint64_t batch = kChunk / sizeof(Elf64_Sym);
  entries_.reserve(std::min<uint64_t>(count, 1 << 22));
  uint32_t unit = 0;
  for (uint64_t first = 0; first < count; first += batch) {
    const uint64_t offset = table.sh_offset + first * sizeof(Elf64_Sym);
    for (const auto& raw : file_.read<Elf64_Sym>(offset, std::min(batch, count - first))) {
      const auto type = ELF64_ST_TYPE(raw.st_info);
      if (type == STT_FILE) {
        // GNU ld puts the library's hidden symbols under a FILE entry with no name.
        unit_names_.push_back(raw.st_name);
        unit = raw.st_name ? unit_names_.size() : 0;
      } else if (type != STT_SECTION && raw.st_shndx != SHN_UNDEF && raw.st_shndx != SHN_ABS &&
                 raw.st_name && raw.st_name < strings_.sh_size) {
        // gold leaves them after the last FILE entry, marked hidden.
        const bool local = ELF64_ST_BIND(raw.st_info) == STB_LOCAL &&
                           ELF64_ST_VISIBILITY(raw.st_other) == STV_DEFAULT;
        const auto size = static_cast<uint32_t>(std::min<uint64_t>(raw.st_size, UINT32_MAX));
        entries_.push_back(
            {raw.st_value, size, raw.st_name, local ? unit : 0, raw.st_info, raw.st_other});
      }
    }
  }
  std::stable_sort(entries_.begin(), entries_.end(),
                   [](const Entry& a, const Entry& b) { return a.name < b.name; });
}

std::string ElfIndex::string_at(const Elf64_Shdr& table, uint64_t offset) const {
  std::string text;
  for (uint64_t step = 256; offset < table.sh_size; offset += step, step *= 4) {
    const auto part =
        file_.read<char>(table.sh_offset + offset, std::min(step, table.sh_size - offset));
    const auto end = std::find(part.begin(), part.end(), '\0');
    text.append(part.begin(), end);
    if (end != part.end()) break;
  }
  return text;
}

template <typename Visit>
void ElfIndex::for_each_name(Visit visit) const {
  std::vector<char> chunk;
  uint64_t start = 0;
  for (const auto& entry : entries_) {
    if (entry.name >= start + chunk.size()) {
      start = entry.name;
      chunk.resize(std::min(kChunk, strings_.sh_size - start));
      file_.read_into(chunk.data(), strings_.sh_offset + start, chunk.size());
    }
    const char* name = chunk.data() + (entry.name - start);
    const size_t room = start + chunk.size() - entry.name;
    const size_t length = strnlen(name, room);
    if (length < room) {
      visit(entry, std::string_view(name, length));
    } else {
      visit(entry, string_at(strings_, entry.name));
    }
  }
}

Symbol ElfIndex::symbol(const Entry& entry, std::string name) const {
  const unsigned char binding = ELF64_ST_BIND(entry.info);
  const auto visibility = ELF64_ST_VISIBILITY(entry.other);
  const bool exported =
      binding != STB_LOCAL && (visibility == STV_DEFAULT || visibility == STV_PROTECTED);
  const unsigned char type = ELF64_ST_TYPE(entry.info);
  return {std::move(name), entry.address, entry.size, type, binding, exported, entry.unit};
}

const std::vector<uint32_t>& ElfIndex::by_address() {
  if (by_address_.empty()) {
    for (uint32_t index = 0; index < entries_.size(); ++index) {
      // The value of a thread-local is an offset, not an address.
      if (ELF64_ST_TYPE(entries_[index].info) != STT_TLS) by_address_.push_back(index);
    }
    // Among aliases the last is the one shown: the widest, then a public one.
    const auto rank = [this](uint32_t index) {
      const auto& entry = entries_[index];
      return std::make_tuple(entry.address, entry.size, ELF64_ST_BIND(entry.info) != STB_LOCAL);
    };
    std::stable_sort(by_address_.begin(), by_address_.end(),
                     [&](uint32_t a, uint32_t b) { return rank(a) < rank(b); });
  }
  return by_address_;
}

std::optional<uint64_t> ElfIndex::next_address(uint64_t address) {
  const auto& order = by_address();
  const auto next = std::partition_point(
      order.begin(), order.end(), [&](uint32_t i) { return entries_[i].address <= address; });
  if (next == order.end()) return std::nullopt;
  return entries_[*next].address;
}

std::optional<Symbol> ElfIndex::at(uint64_t address) {
  const auto& order = by_address();
  auto next = std::partition_point(order.begin(), order.end(),
                                   [&](uint32_t i) { return entries_[i].address <= address; });
  // Labels inside a function have no size.
  while (next != order.begin() && entries_[next[-1]].size == 0) --next;
  if (next == order.begin()) return std::nullopt;
  const auto& entry = entries_[next[-1]];
  if (address - entry.address >= entry.size) return std::nullopt;
  return symbol(entry, string_at(strings_, entry.name));
}

std::vector<Symbol> ElfIndex::named(const std::vector<std::string>& names) const {
  const std::unordered_set<std::string_view> wanted(names.begin(), names.end());
  std::vector<Symbol> found;
  for_each_name([&](const Entry& entry, std::string_view name) {
    name = name.substr(0, name.find('@'));
    if (wanted.count(name)) found.push_back(symbol(entry, std::string(name)));
  });
  return found;
}

std::vector<Symbol> ElfIndex::functions_containing(const std::string& text) const {
  std::vector<Symbol> found;
  for_each_name([&](const Entry& entry, std::string_view name) {
    if (is_function(entry.info) && memmem(name.data(), name.size(), text.data(), text.size())) {
      found.push_back(symbol(entry, std::string(name)));
    }
  });
  return found;
}

std::vector<Symbol> ElfIndex::exported(bool thread_locals, size_t limit) const {
  std::vector<Symbol> found;
  for (const auto& entry : entries_) {
    auto each = symbol(entry, "");
    const bool wanted =
        thread_locals ? each.type == STT_TLS : each.type == STT_FUNC && each.binding == STB_GLOBAL;
    if (!wanted || !each.exported) continue;
    each.name = string_at(strings_, entry.name);
    if (each.name.rfind("_Z", 0) == 0) found.push_back(std::move(each));
    if (found.size() >= limit) break;
  }
  return found;
}

std::vector<std::string> ElfIndex::function_names() const {
  std::unordered_set<std::string> names;
  for_each_name([&](const Entry& entry, std::string_view name) {
    if (is_function(entry.info)) names.insert(leading_name(name));
  });
  names.erase("");
  return {names.begin(), names.end()};
}

std::vector<uint32_t> ElfIndex::units(const std::string& file_name) const {
  std::vector<uint32_t> found;
  for (uint32_t index = 0; index < unit_names_.size(); ++index) {
    if (string_at(strings_, unit_names_[index]) == file_name) found.push_back(index + 1);
  }
  return found;
}

std::vector<Symbol> ElfIndex::in_unit(uint32_t unit) const {
  std::vector<Symbol> found;
  for (const auto& entry : entries_) {
    if (entry.unit == unit) found.push_back(symbol(entry, string_at(strings_, entry.name)));
  }
  return found;
}

std::string ElfIndex::unit_name(uint32_t unit) const {
  return unit && unit <= unit_names_.size() ? string_at(strings_, unit_names_[unit - 1]) : "";
}

std::pair<uint32_t, uint32_t> ElfIndex::units_around(uint64_t address) {
  const auto& order = by_address();
  const auto has_unit = [&](uint32_t i) {
    return entries_[i].unit && is_function(entries_[i].info);
  };
  const auto next = std::partition_point(
      order.begin(), order.end(), [&](uint32_t i) { return entries_[i].address <= address; });
  const auto below = std::find_if(std::make_reverse_iterator(next), order.rend(), has_unit);
  const auto above = std::find_if(next, order.end(), has_unit);
  return {below == order.rend() ? 0 : entries_[*below].unit,
          above == order.end() ? 0 : entries_[*above].unit};
}

std::vector<std::string> ElfIndex::needed() const {
  std::vector<std::string> names;
  for (const auto& [name, header] : sections_) {
    if (header.sh_type != SHT_DYNAMIC || header.sh_link >= sections_.size()) continue;
    const uint64_t count = header.sh_size / sizeof(Elf64_Dyn);
    for (const auto& tag : file_.read<Elf64_Dyn>(header.sh_offset, count)) {
      if (tag.d_tag == DT_NEEDED) {
        names.push_back(string_at(sections_[header.sh_link].header, tag.d_un.d_val));
      }
    }
  }
  return names;
}

}  // namespace torchdbg
