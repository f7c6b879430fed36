// C++ symbol names, in the Itanium ABI's mangling.
#pragma once

#include <string>
#include <string_view>

namespace torchdbg {

// The readable form of a symbol, or the symbol itself if it cannot be demangled.
std::string demangle(std::string_view symbol);

// The leading plain components of a mangled name: "at::native::lstm" for _ZN2at6native4lstmE...
// It stops at the first template argument list, and is empty if there are no such components.
// Unlike demangle(), it is cheap and works on names of any length.
std::string leading_name(std::string_view symbol);

}  // namespace torchdbg
