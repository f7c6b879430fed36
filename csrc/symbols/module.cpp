// torchdbg._native. Its types are described in _native.pyi.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "elf_index.h"
#include "names.h"

namespace py = pybind11;
using torchdbg::ElfIndex;
using torchdbg::Section;
using torchdbg::Symbol;

extern "C" const char torchdbg_stub_start[];
extern "C" const unsigned torchdbg_stub_return_offset, torchdbg_stub_size;

namespace {

// Names in a file need not be UTF-8.
py::str text(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "backslashreplace"));
}

py::list texts(const std::vector<std::string>& all) {
  py::list result;
  for (const auto& bytes : all) result.append(text(bytes));
  return result;
}

template <auto Field>
uint64_t section_field(const Section& section) {
  return section.header.*Field;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("demangle", [](std::string_view name) { return text(torchdbg::demangle(name)); });
  module.def("leading_name",
             [](std::string_view name) { return text(torchdbg::leading_name(name)); });

  module.attr("CALL_STUB") = py::bytes(torchdbg_stub_start, torchdbg_stub_size);
  module.attr("CALL_STUB_RETURN") = torchdbg_stub_return_offset;

  py::class_<Section>(module, "Section")
      .def_property_readonly("name", [](const Section& section) { return text(section.name); })
      .def_property_readonly("type", section_field<&Elf64_Shdr::sh_type>)
      .def_property_readonly("flags", section_field<&Elf64_Shdr::sh_flags>)
      .def_property_readonly("address", section_field<&Elf64_Shdr::sh_addr>)
      .def_property_readonly("offset", section_field<&Elf64_Shdr::sh_offset>)
      .def_property_readonly("size", section_field<&Elf64_Shdr::sh_size>);

  py::class_<Elf64_Phdr>(module, "Segment", py::module_local())
      .def_readonly("type", &Elf64_Phdr::p_type)
      .def_readonly("flags", &Elf64_Phdr::p_flags)
      .def_readonly("address", &Elf64_Phdr::p_vaddr)
      .def_readonly("offset", &Elf64_Phdr::p_offset)
      .def_readonly("size", &Elf64_Phdr::p_memsz);

  py::class_<Symbol>(module, "Symbol")
      .def_property_readonly("name", [](const Symbol& symbol) { return text(symbol.name); })
      .def_readonly("address", &Symbol::address)
      .def_readonly("size", &Symbol::size)
      .def_readonly("exported", &Symbol::exported)
      .def_readonly("unit", &Symbol::unit)
      .def_property_readonly("is_function", [](const Symbol& s) { return s.type == STT_FUNC; })
      .def_property_readonly("is_thread_local", [](const Symbol& s) { return s.type == STT_TLS; })
      .def_property_readonly("is_strong", [](const Symbol& s) { return s.binding == STB_GLOBAL; });

  py::class_<ElfIndex>(module, "ElfIndex")
      .def(py::init([](const std::filesystem::path& path) { return new ElfIndex(path); }))
      .def_property_readonly("sections", &ElfIndex::sections)
      .def_property_readonly("segments", &ElfIndex::segments)
      .def_property_readonly("has_symtab", &ElfIndex::has_symtab)
      .def("needed", [](const ElfIndex& index) { return texts(index.needed()); })
      .def("at", &ElfIndex::at)
      .def("next_address", &ElfIndex::next_address)
      .def("named", &ElfIndex::named)
      .def("functions_containing", &ElfIndex::functions_containing)
      .def("function_names", [](const ElfIndex& index) { return texts(index.function_names()); })
      .def("exported", &ElfIndex::exported)
      .def("units", &ElfIndex::units)
      .def("unit_name",
           [](const ElfIndex& index, uint32_t unit) { return text(index.unit_name(unit)); })
      .def("units_around", &ElfIndex::units_around)
      .def("in_unit", &ElfIndex::in_unit);
}
