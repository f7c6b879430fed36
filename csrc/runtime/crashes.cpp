// A fatal signal waits here until torchdbg has looked at the process, and then takes its course.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstring>

namespace {

constexpr int kFatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGSYS};
constexpr long kPause = 5'000'000, kMostPauses = 24'000;  // Two minutes in all.
constexpr size_t kStackSize = 1 << 16;

struct sigaction before[NSIG];
char journal_path[PATH_MAX];
int journal;
pid_t debugger;
volatile int64_t* is_held;
// A forked child inherits this, so it holds a pid and not a flag.
std::atomic<pid_t> crashing;

// printf is not safe in a handler.
struct Line {
  char text[400];
  char* end = text;

  Line& operator<<(const char* words) {
    end = stpcpy(end, words);
    return *this;
  }

  Line& operator<<(uint64_t number) {
    if (number > 9) *this << number / 10;
    *end++ = '0' + number % 10;
    return *this;
  }
};

void write_entry(int number, const siginfo_t& info) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const bool was_sent = info.si_code <= 0;
  Line line;
  line << R"({"kind": "crash", "label": "", "doing": "", "index": null, "pid": )" << getpid()
       << R"(, "time": )" << now.tv_sec * 1'000'000'000 + now.tv_nsec << "e-9"
       << R"(, "tid": )" << syscall(SYS_gettid) << R"(, "signal": )" << number
       << (was_sent ? R"(, "sender": )" : R"(, "address": )")
       << (was_sent ? uint64_t(info.si_pid) : uint64_t(info.si_addr)) << "}\n";
  // The open one may be the script's by now, so it serves only if no other can be had.
  // Under `attach` the path is a pipe's, which may have lost its reader.
  const int opened = open(journal_path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK);
  if (opened < 0 && errno != EMFILE) *is_held = 0;
  if (*is_held && write(opened < 0 ? journal : opened, line.text, line.end - line.text) < 0) {
    *is_held = 0;
  }
  if (opened >= 0) close(opened);
}

void on_fatal(int number, siginfo_t* info, void*) {
  const int saved_errno = errno;
  const timespec pause{0, kPause};
  if (crashing.exchange(getpid()) != getpid()) {
    *is_held = 1;
    write_entry(number, *info);
  } else {
    nanosleep(&pause, nullptr);  // The first thread may not have set the flag yet.
  }
  for (long count = 0; *is_held && count < kMostPauses; ++count) {
    if (kill(debugger, 0) && errno == ESRCH) break;
    nanosleep(&pause, nullptr);
  }
  sigaction(number, &before[number], nullptr);
  // A fault comes again by itself, at the same instruction.
  if (info->si_code <= 0 || number == SIGSYS) raise(number);
  errno = saved_errno;
}

// Without it, a thread that has overflowed its stack cannot run the handler.
void give_spare_stack() {
  stack_t stack;
  if (sigaltstack(nullptr, &stack) || !(stack.ss_flags & SS_DISABLE)) return;
  stack = {mmap(nullptr, kStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
           kStackSize};
  if (stack.ss_sp != MAP_FAILED) sigaltstack(&stack, nullptr);
}

}  // namespace

// Call it again when other handlers have taken the place of ours. They then run after it.
extern "C" void torchdbg_catch_crashes(const char* path, int descriptor, int pid, int64_t* flag) {
  std::strncpy(journal_path, path, sizeof journal_path - 1);
  journal = descriptor;
  debugger = pid;
  is_held = flag;
  give_spare_stack();
  struct sigaction ours = {}, present;
  ours.sa_sigaction = on_fatal;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  // No other signal may end the process, or run the script's code, while it waits.
  sigfillset(&ours.sa_mask);
  sigdelset(&ours.sa_mask, SIGURG);
  for (const int number : kFatal) {
    if (sigaction(number, nullptr, &present) || present.sa_sigaction == on_fatal) continue;
    if (present.sa_handler != SIG_IGN) sigaction(number, &ours, &before[number]);
  }
}
