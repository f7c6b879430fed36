// The agent's native half. It links against neither torch nor Python, so one build serves every
// target: the agent hands it the few interpreter functions that it needs.
#include <cerrno>

extern "C" {

// Field for field the same as _Interpreter in agent/runtime.py.
struct Interpreter {
  void (*fetch_error)(void** type, void** value, void** traceback);
  void (*restore_error)(void* type, void* value, void* traceback);
  void (*read_mailbox)();
  void* (*first_thread)(void* interpreter);
  void* (*next_thread)(void* thread);
  int (*set_trace)(void* thread, void* function, void* argument);
};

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

// Sets a trace function on every thread. The same loop in Python could lose the GIL
// between two steps, and go on with a thread that has ended.
void torchdbg_trace_threads(void* interpreter, void* function) {
  for (void* thread = torchdbg_interpreter.first_thread(interpreter); thread;
       thread = torchdbg_interpreter.next_thread(thread)) {
    torchdbg_interpreter.set_trace(thread, function, nullptr);
  }
}
}
