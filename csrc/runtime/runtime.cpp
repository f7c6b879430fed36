// The agent's native half. It links against neither torch nor Python, so one build serves every
// target: the agent hands it the few interpreter functions and objects that it needs.
#include <cerrno>
#include <cstring>

#include "interpreter.h"

extern "C" {

Interpreter torchdbg_interpreter;

// The debugger makes a thread call this as it re-enters the interpreter after a native stop. The
// thread holds the GIL, and may be carrying an exception out of the call that has just ended.
long torchdbg_wake() {
  const int saved_errno = errno;
  void *type, *value, *traceback;
  torchdbg_interpreter.fetch_error(&type, &value, &traceback);
  torchdbg_interpreter.read_mailbox();
  torchdbg_interpreter.restore_error(type, value, traceback);
  errno = saved_errno;
  return 1;
}

// sys.settrace would turn itself off at the first exception that passes through it, such as a
// RecursionError or one from a signal handler. This lets the exception through and stays on.
int torchdbg_trace(void*, void* frame, int event, void* value) {
  const auto& python = torchdbg_interpreter;
  if (!(python.wanted_events >> event & 1)) return 0;
  void* result = python.call(python.on_event, "OiO", frame, event, value ? value : python.none);
  python.release(result);
  return result ? 0 : -1;
}

// A hook written in Python would be called for every id(), open() and import.
int torchdbg_audit(const char* event, void* arguments, void* callback) {
  if (std::strcmp(event, "sys.excepthook")) return 0;
  void* result = torchdbg_interpreter.call(callback, "(O)", arguments);
  torchdbg_interpreter.release(result);
  return result ? 0 : -1;
}

int torchdbg_audit_kills(const char* event, void* arguments, void* callback) {
  const bool is_kill = !std::strncmp(event, "os.kill", 7);  // Or os.killpg.
  return is_kill ? torchdbg_audit("sys.excepthook", arguments, callback) : 0;
}

// Turns tracing on, or off if `argument` is null, for every thread. The same loop in Python could
// lose the GIL between two steps, and go on with a thread that has ended.
void torchdbg_trace_threads(void* interpreter, void* argument) {
  const auto& python = torchdbg_interpreter;
  for (void* each = python.first_thread(interpreter); each; each = python.next_thread(each)) {
    python.set_trace(each, argument ? torchdbg_trace : nullptr, argument);
  }
}
}
