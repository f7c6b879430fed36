// The few interpreter functions and objects that the agent hands to this library.
#pragma once

extern "C" {

using TraceFunction = int (*)(void* argument, void* frame, int event, void* value);

// Field for field the same as _Interpreter in agent/runtime.py.
struct Interpreter {
  void (*fetch_error)(void** type, void** value, void** traceback);
  void (*restore_error)(void* type, void* value, void* traceback);
  void (*read_mailbox)();
  void* (*first_thread)(void* interpreter);
  void* (*next_thread)(void* thread);
  int (*set_trace)(void* thread, TraceFunction function, void* argument);
  void* (*call)(void* callable, const char* format, ...);
  void (*release)(void* object);
  int (*call_later)(int (*function)(void*), void* argument);
  void* none;
  void* on_event;
  unsigned long wanted_events;  // A bit for each PyTrace_* number.
};

extern Interpreter torchdbg_interpreter;
}
