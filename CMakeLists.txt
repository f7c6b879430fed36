cmake_minimum_required(VERSION 3.18)
project(torchdbg LANGUAGES CXX ASM)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "torchdbg runs on Linux x86-64 only")
endif()

option(TORCHDBG_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TORCHDBG_WERROR}>:-Werror>)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_native
  csrc/symbols/elf_index.cpp
  csrc/symbols/module.cpp
  csrc/symbols/names.cpp
  csrc/runtime/call_stub.S)

add_library(torchdbg_runtime SHARED
  csrc/runtime/crashes.cpp
  csrc/runtime/runtime.cpp
  csrc/runtime/slots.cpp)
target_link_libraries(torchdbg_runtime PRIVATE ${CMAKE_DL_LIBS} -pthread)
add_library(torchdbg_watcher SHARED
  csrc/nan/blame.cpp
  csrc/nan/check.cpp
  csrc/nan/elements.cpp
  csrc/nan/harm.cpp
  csrc/nan/inputs.cpp
  csrc/nan/origins.cpp
  csrc/nan/scene.cpp
  csrc/nan/traits.cpp
  csrc/watcher/condition.cpp
  csrc/watcher/journal.cpp
  csrc/watcher/kernels.cpp
  csrc/watcher/places.cpp
  csrc/watcher/torch.cpp
  csrc/watcher/watcher.cpp)
set_target_properties(torchdbg_watcher PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(torchdbg_watcher PRIVATE ${CMAKE_DL_LIBS} -pthread)

# These are loaded into the target, so they must not bring a libstdc++ of their own.
foreach(library torchdbg_runtime torchdbg_watcher)
  target_compile_options(${library} PRIVATE -fno-exceptions -fno-rtti)
  target_link_options(${library} PRIVATE -Wl,--as-needed -Wl,--no-undefined)
endforeach()

# Packed at every build, which is quick, and so notices a file that was added or removed.
set(vsix ${CMAKE_CURRENT_BINARY_DIR}/torchdbg.vsix)
add_custom_target(vsix ALL
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/scripts/pack_extension.py ${vsix}
  BYPRODUCTS ${vsix}
  VERBATIM)

install(TARGETS _native torchdbg_runtime torchdbg_watcher LIBRARY DESTINATION torchdbg)
install(DIRECTORY vscode-templates DESTINATION torchdbg
  REGEX "/vscode-templates/extension$" EXCLUDE)
install(FILES ${vsix} DESTINATION torchdbg/vscode-templates)
