#include "places.h"

#include <dlfcn.h>
#include <sys/types.h>

#include <algorithm>
#include <string_view>

#include "text.h"
#include "torch.h"

namespace torchdbg {
namespace {

using Object = char*;

struct Python {
  int (*is_running)();
  void* (*own_state)();
  int (*lock)();
  void (*unlock)(int);
  void (*fetch_error)(Object*, Object*, Object*);
  void (*restore_error)(Object, Object, Object);
  void (*clear_error)();
  Object (*frame)();
  Object (*caller)(Object);
  Object (*code)(Object);
  int (*line)(Object);
  Object (*attribute)(Object, Object);
  Object (*item)(Object, Object);
  Object (*dict_of)(Object, void*);
  Object (*dict_item)(Object, Object);
  int (*dict_next)(Object, ssize_t*, Object*, Object*);
  Object (*intern)(const char*);
  const char* (*utf8)(Object);
  Object (*encode_path)(Object);
  const char* (*bytes)(Object);
  void (*retain)(Object);
  void (*release)(Object);
  bool is_found;
} python;

class Owned {
 public:
  explicit Owned(Object object) : object_(object) {
    if (!object) python.clear_error();
  }
  Owned(const Owned&) = delete;
  ~Owned() { python.release(object_); }
  operator Object() const { return object_; }

 private:
  Object object_;
};

// The GIL guards all of these.
struct {
  Object file, name, locals, self, modules;
} names;
Text file, function, module;
Place* places[4096];
std::string_view torch_folder;

constexpr size_t kMostModules = 64;
// Containers such as ModuleList are never called, so a callee can lie several levels down.
constexpr int kDeepestChild = 4;

const char* text_of(Object string) {
  const char* text = string ? python.utf8(string) : nullptr;
  if (!text) python.clear_error();
  return text ? text : "";
}

const char* type_name(Object object) {
  return field<const char*>(field<const char*>(object, setup.python_type), setup.python_type_name);
}

bool is_library(const char* path) {
  return path[0] == '<' || std::strstr(path, "-packages/") || std::strstr(path, "/lib/python3.") ||
         std::strstr(path, kAgentFolder) || std::strstr(path, "/torchinductor_") ||
         (!torch_folder.empty() && !std::strncmp(path, torch_folder.data(), torch_folder.size()));
}

// Adds to `module` the names that lead from the parent to the child in exactly so many steps.
bool add_path(Object parent, Object child, int steps) {
  const Owned attributes(python.dict_of(parent, nullptr));
  const Object children = attributes ? python.dict_item(attributes, names.modules) : nullptr;
  const size_t before = module.size;
  Object key, value;
  for (ssize_t position = 0; children && python.dict_next(children, &position, &key, &value);) {
    if (steps == 1 && value != child) continue;
    module.add(before ? "." : "");
    module.add(text_of(key));
    if (steps == 1 || add_path(value, child, steps - 1)) return true;
    module.cut(before);
  }
  return false;
}

struct Named {
  Object object;
  const char* path;
  size_t length;
};

Named& last_named(Object object) {
  static Named all[16381];
  return all[reinterpret_cast<uintptr_t>(object) % std::size(all)];
}

// The innermost one's name, as the outermost one's named_modules() gives it.
void name_modules(const Object* modules, size_t count, size_t* lengths, bool in_backward) {
  module.cut(0);
  // A checkpoint runs a part of the model again, with none of the modules around it.
  if (const Named& root = last_named(modules[count - 1]);
      in_backward && root.object == modules[count - 1]) {
    module.add(root.path, root.length);
  }
  lengths[count - 1] = module.size;
  for (size_t index = count - 1; index--;) {
    bool found = modules[index] == modules[index + 1];
    for (int steps = 1; !found && steps <= kDeepestChild; ++steps) {
      found = add_path(modules[index + 1], modules[index], steps);
    }
    // A module that was handed down belongs to one further out.
    for (size_t owner = index + 2; !found && owner < count; ++owner) {
      char* const whole = strdup(module.data);
      module.cut(lengths[owner]);
      for (int steps = 1; !found && steps <= kDeepestChild; ++steps) {
        found = add_path(modules[owner], modules[index], steps);
      }
      if (!found && whole) module.add(whole + module.size);
      std::free(whole);
    }
    if (!found) {
      module.add(module.size ? ".<" : "<");
      module.add(type_name(modules[index]));
      module.add(">");
    }
    lengths[index] = module.size;
    for (size_t outer = index; outer < count; ++outer) {
      lengths[outer] = std::min(lengths[outer], module.size);
    }
  }
}

const Place* interned(int64_t line, const char* module_type, bool is_importing) {
  const char* path = module_type ? module.data : nullptr;
  const uint64_t hash =
      hash_of(file.data,
              hash_of(function.data, hash_of(path, hash_of(module_type, 2 * line + is_importing))));
  Place*& bucket = places[hash % std::size(places)];
  for (Place* each = bucket; each; each = each->next) {
    if (each->hash == hash) return each;
  }
  const auto copy = [](const char* text) { return text ? strdup(text) : nullptr; };
  auto* made = static_cast<Place*>(std::malloc(sizeof(Place)));
  if (!made) return nullptr;
  *made = {
      copy(file.data), line, copy(function.data), copy(path), copy(module_type), is_importing, hash,
      bucket};
  return bucket = made;
}

// What does not change about a function's code. That is held, so that its address stays its own,
// and for good, since letting it go could run a weak reference's callback.
struct Code {
  Object object;
  bool is_users, is_import, is_module_call, is_wrapped_call;
};

Code code_of(Object frame) {
  static Code all[1021];
  const Owned object(python.code(frame));
  Code& code = all[reinterpret_cast<uintptr_t>(Object(object)) % std::size(all)];
  if (code.object == object) return code;
  const Owned path(python.attribute(object, names.file)),
      name(python.attribute(object, names.name));
  python.retain(object);
  return code = {object, !is_library(text_of(path)),
                 !std::strcmp(text_of(path), "<frozen importlib._bootstrap>"),
                 !std::strcmp(text_of(name), "_call_impl"),
                 !std::strcmp(text_of(name), "_wrapped_call_impl")};
}

// Its frame keeps it alive. The caller has the same one among far fewer variables.
Object module_of(Object frame, Object caller) {
  const bool is_wrapped = caller && code_of(caller).is_wrapped_call;
  const Owned locals(python.attribute(is_wrapped ? caller : frame, names.locals));
  return Owned(locals ? python.item(locals, names.self) : nullptr);
}

// The line is the innermost that is the user's own, or else the innermost of all.
const Place* read_frames(bool in_backward) {
  Object modules[kMostModules];
  size_t module_count = 0;
  bool is_users = false, is_importing = false;
  Object chosen = python.frame();  // These are all running, and so stay alive.
  if (!chosen) return nullptr;
  python.retain(chosen);
  for (Object frame = chosen; frame;) {
    const Owned held(frame);
    const Code code = code_of(frame);
    if (!is_users) {
      is_importing |= code.is_import;
      if ((is_users = code.is_users)) chosen = frame;
    }
    frame = python.caller(frame);
    if (code.is_module_call && module_count < kMostModules) {
      if (const Object self = module_of(held, frame)) modules[module_count++] = self;
    }
  }
  const Owned code(python.code(chosen)), name(python.attribute(code, names.name));
  const Owned path(python.attribute(code, names.file));
  const Owned encoded(path ? python.encode_path(path) : nullptr);
  file.cut(0), file.add(encoded ? python.bytes(encoded) : "");
  function.cut(0), function.add(text_of(name));
  const int64_t line = std::max(python.line(chosen), 0);
  size_t lengths[kMostModules];
  if (module_count) name_modules(modules, module_count, lengths, in_backward);
  const Place* place = interned(line, module_count ? type_name(modules[0]) : nullptr, is_importing);
  for (size_t index = 0; place && place->module && !in_backward && index < module_count; ++index) {
    last_named(modules[index]) = {modules[index], place->module, lengths[index]};
  }
  return place;
}

struct Made {
  uint64_t thread, sequence;
  const Place* place;
};
Made nodes[1 << 18];

Made& slot_of(uint64_t thread, uint64_t sequence) {
  return nodes[(sequence + thread * 40503) % std::size(nodes)];
}

}  // namespace

void find_python() {
  const auto get = [](auto& slot, const char* symbol) {
    slot = reinterpret_cast<std::remove_reference_t<decltype(slot)>>(dlsym(RTLD_DEFAULT, symbol));
    return slot != nullptr;
  };
  auto& p = python;
  p.is_found =
      get(p.is_running, "Py_IsInitialized") && get(p.own_state, "PyGILState_GetThisThreadState") &&
      get(p.lock, "PyGILState_Ensure") && get(p.unlock, "PyGILState_Release") &&
      get(p.fetch_error, "PyErr_Fetch") && get(p.restore_error, "PyErr_Restore") &&
      get(p.clear_error, "PyErr_Clear") && get(p.frame, "PyEval_GetFrame") &&
      get(p.caller, "PyFrame_GetBack") && get(p.code, "PyFrame_GetCode") &&
      get(p.line, "PyFrame_GetLineNumber") && get(p.attribute, "PyObject_GetAttr") &&
      get(p.item, "PyObject_GetItem") && get(p.dict_of, "PyObject_GenericGetDict") &&
      get(p.dict_item, "PyDict_GetItem") && get(p.dict_next, "PyDict_Next") &&
      get(p.intern, "PyUnicode_InternFromString") && get(p.utf8, "PyUnicode_AsUTF8") &&
      get(p.encode_path, "PyUnicode_EncodeFSDefault") && get(p.bytes, "PyBytes_AsString") &&
      get(p.retain, "Py_IncRef") && get(p.release, "Py_DecRef");
  // A torch that was built in place is in no site-packages.
  Dl_info found;
  if (dladdr(reinterpret_cast<void*>(torch.name), &found)) {
    if (const char* inside = std::strstr(found.dli_fname, "/torch/lib/")) {
      torch_folder = {found.dli_fname, inside - found.dli_fname + std::strlen("/torch/")};
    }
  }
}

uint64_t python_entry() {
  const auto* state = static_cast<const char*>(python.is_found ? python.own_state() : nullptr);
  return state && python.is_running() ? field<uint64_t>(state, setup.python_entry) : 0;
}

const Place* python_place(bool in_backward) {
  if (!python.is_found || !python.is_running() || !python.own_state()) return nullptr;
  const int was_locked = python.lock();
  Object type, value, traceback;
  python.fetch_error(&type, &value, &traceback);
  if (!names.file) {
    const auto intern = python.intern;
    names = {intern("co_filename"), intern("co_name"), intern("f_locals"), intern("self"),
             intern("_modules")};
  }
  const Place* place = read_frames(in_backward);
  python.restore_error(type, value, traceback);
  python.unlock(was_locked);
  return place;
}

bool is_called_from(const char* part) {
  if (!python_place(true)) return false;
  const int was_locked = python.lock();
  const auto has_part = [&] {
    const Owned code(python.code(python.frame())), path(python.attribute(code, names.file));
    return std::strstr(text_of(path), part) != nullptr;
  };
  const bool found = has_part();
  python.unlock(was_locked);
  return found;
}

const Place* place_of(const Thread& thread, Call& call) {
  if (call.is_from_python && !call.place) {
    call.place = python_place(thread.calls[0].scope == Scope::kBackward);
  }
  return call.place;
}

void remember_nodes(uint64_t first, const Place* place) {
  const uint64_t thread = torch.thread_id(), end = torch.next_node();
  for (uint64_t sequence = first; sequence < end; ++sequence) {
    Made& slot = slot_of(thread, sequence);
    // A call from Python inside this one knows better.
    if (slot.thread != thread || slot.sequence != sequence) slot = {thread, sequence, place};
  }
}

const Place* place_of_node(uint64_t thread, uint64_t sequence) {
  const Made slot = slot_of(thread, sequence);
  return slot.thread == thread && slot.sequence == sequence ? slot.place : nullptr;
}

}  // namespace torchdbg
