// An index of one ELF file's symbols, quick to build for the half million in libtorch_cpu.so.
#pragma once

#include <elf.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace torchdbg {

struct Section {
  std::string name;
  Elf64_Shdr header;
};

struct Symbol {
  std::string name;
  uint64_t address;
  uint64_t size;
  unsigned char type;     // STT_*
  unsigned char binding;  // STB_*
  bool exported;
  // The FILE entry that a file-local symbol stands under; 0 for symbols of the whole library.
  uint32_t unit;
};

// Addresses are the file's own, before any load bias. Throws std::runtime_error on a bad file.
class ElfIndex {
 public:
  explicit ElfIndex(const std::string& path);

  const std::vector<Section>& sections() const { return sections_; }
  const std::vector<Elf64_Phdr>& segments() const { return segments_; }
  bool has_symtab() const { return has_symtab_; }
  std::vector<std::string> needed() const;

  // The function or variable that covers an address.
  std::optional<Symbol> at(uint64_t address);
  // Where the next symbol starts, which bounds the padding after this one.
  std::optional<uint64_t> next_address(uint64_t address);
  // Every definition of any of these mangled names.
  std::vector<Symbol> named(const std::vector<std::string>& names) const;
  // Functions with this text in their mangled names.
  std::vector<Symbol> functions_containing(const std::string& text) const;
  // Up to `limit` exported C++ symbols: thread-locals, or else functions that are not weak.
  std::vector<Symbol> exported(bool thread_locals, size_t limit) const;
  // The distinct leading_name()s of all functions.
  std::vector<std::string> function_names() const;
  // The units whose source file has this base name, and a unit's symbols.
  std::vector<uint32_t> units(const std::string& file_name) const;
  std::vector<Symbol> in_unit(uint32_t unit) const;
  std::string unit_name(uint32_t unit) const;
  // The units of the nearest file-local functions below and above an address; 0 for none.
  std::pair<uint32_t, uint32_t> units_around(uint64_t address);

 private:
  class File {
   public:
    explicit File(const std::string& path);
    ~File();
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    template <typename T>
    std::vector<T> read(uint64_t offset, uint64_t count) const;
    void read_into(void* buffer, uint64_t offset, uint64_t size) const;

   private:
    int descriptor_;
    uint64_t size_;
  };

  struct Entry {
    uint64_t address;
    uint32_t size;
    uint32_t name;
    uint32_t unit;
    unsigned char info;
    unsigned char other;
  };

  void read_symbols(const Elf64_Shdr& table);
  std::string string_at(const Elf64_Shdr& table, uint64_t offset) const;
  Symbol symbol(const Entry& entry, std::string name) const;
  const std::vector<uint32_t>& by_address();
  template <typename Visit>
  void for_each_name(Visit visit) const;

  File file_;
  std::vector<Section> sections_;
  std::vector<Elf64_Phdr> segments_;
  Elf64_Shdr strings_{};
  bool has_symtab_ = false;
  std::vector<Entry> entries_;        // In the order of their names in the string table.
  std::vector<uint32_t> by_address_;  // Made on first use.
  std::vector<uint32_t> unit_names_;
};

}  // namespace torchdbg
