#include "harm.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "../watcher/torch.h"
#include "progress.h"

namespace torchdbg {
namespace {

constexpr const char* kSinks[] = {"sent",  "result", "saved",    "choice",
                                  "error", "loss",   "gradient", "parameter"};
// A healthy worker can send a NaN in every batch.
constexpr int kMostSent = 2000;

// A set that takes no more when it is full.
class Seen {
 public:
  bool add(uint64_t key) {
    if (count_ == std::size(keys_) || std::count(keys_, keys_ + count_, key)) return false;
    keys_[count_++] = key;
    return true;
  }

 private:
  uint64_t keys_[256] = {};
  size_t count_ = 0;
};

Text path;
Seen written, stopped;
int sent_count;
bool has_had_stop, is_poisoned;
// The round in which training was last harmed. The rest of that round only follows from it.
int64_t harmed_round = -1;
// The last overflow in the gradients, which is the script's own business if it skips the update.
Origin* suspect;
std::atomic<int64_t> suspect_round{-1};
thread_local char* pending_stop;

// A descriptor that stayed open could be closed by the script, and become one of its own files.
void write_line(Text line) {
  line.add("}\n");
  const int file = path.size ? open(path.data, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file >= 0) {
    [[maybe_unused]] const auto size = write(file, line.data, line.size);
    close(file);
  }
  std::free(line.data);
}

Text begin_line(const char* kind) {
  Text line;
  line.add("{\"kind\":"), line.add_quoted(kind);
  line.add(",\"pid\":"), line.add_number(getpid());
  line.add(",\"has_optimizer\":"), line.add_number(torchdbg_nan_told.has_optimizer);
  add_steps(line);
  return line;
}

void add_origins(Text& line, const Origin& origin) {
  if (origin.parent) add_origins(line, *origin.parent), line.add(",");
  line.add(origin.json.data);
}

// The origins come oldest first.
Text line_about(const char* kind, Origin& origin) {
  Text line = begin_line(kind);
  line.add(",\"origins\":["), add_origins(line, origin);
  int position = 0;
  for (const Origin* each = origin.culprit().parent; each; each = each->parent) ++position;
  line.add("],\"culprit\":"), line.add_number(position);
  return line;
}

const Orders* stop_orders() {
  const Orders* orders = torchdbg_control.orders;
  return orders && orders->first_nan ? orders : nullptr;
}

void ask_for_stop(Text line, Origin& culprit) {
  line.add("}");
  culprit.has_stopped = true;
  std::free(std::exchange(pending_stop, line.data));
}

void set_suspect(Origin* origin) {
  const Held old(suspect);
  if (suspect) --suspect->references;
  if ((suspect = origin)) ++suspect->references;
  suspect_round = origin ? progress.rounds.load() : -1;
}

// A sentinel or a mask that comes out as it went in has done no harm.
bool is_harmless(Sink sink, const Source& source, const Origin& culprit) {
  if (sink == Sink::kSent || sink == Sink::kLoss || sink == Sink::kGradient) return false;
  if (culprit.is_mask()) return true;
  // A mask can be computed too, as by log(0), and a checkpoint holds it.
  if (sink == Sink::kSaved && source.origin == &culprit && culprit.kinds == kBelow) return true;
  return sink != Sink::kParameter && culprit.cause != Cause::kComputed && !source.is_mixed;
}

bool may_be_scalers(Sink sink, const Origin& culprit) {
  // Another rank's overflow comes with the sum of the gradients.
  const bool may_be_shared = culprit.cause == Cause::kOutside && culprit.is_after_backward &&
                             progress.has_scaler && sink != Sink::kLoss;
  return sink != Sink::kParameter && (culprit.depends_on_scale || may_be_shared);
}

void tell(Sink sink, Origin& origin, const Place* place, bool is_provisional) {
  const auto line = [&] {
    Text text = line_about(is_provisional ? "suspicion" : "harm", origin);
    text.add(",\"sink\":"), text.add_quoted(kSinks[static_cast<int>(sink)]);
    add_place(text, "place", place);
    return text;
  };
  Origin& culprit = origin.culprit();
  const uint64_t key = culprit.site + 2 * static_cast<int>(sink) + is_provisional;
  if (written.add(key)) write_line(line());
  if (stop_orders() && !is_provisional && !culprit.has_stopped && stopped.add(~culprit.site)) {
    ask_for_stop(line(), culprit);
  }
}

}  // namespace

void report_to(const char* file) { path.add(file); }

bool is_reporting() { return path.size; }

void note_origin(Origin& origin, Type type) {
  // Whether it will do harm is not known yet, so each site gets one stop.
  const bool may_be_skipped =
      origin.depends_on_scale && (progress.has_scaler || type == Type::kHalf);
  const bool is_news = origin.cause == Cause::kComputed && &origin.culprit() == &origin &&
                       !may_be_skipped && !is_poisoned && harmed_round != progress.rounds;
  origin.json.add(is_news && !has_had_stop ? ",\"is_first_stop\":1}" : "}");
  has_had_stop |= is_news;
  const Orders* orders = stop_orders();
  if (!orders || origin.number < std::abs(orders->first_nan)) return;
  if ((is_news && stopped.add(origin.site)) || origin.number == orders->first_nan) {
    ask_for_stop(line_about("origin", origin), origin);
  }
}

void note_harm(Sink sink, const Source& source, const Operand& harmed, const Place* place) {
  if (!source.origin || is_poisoned) return;
  Origin& culprit = source.origin->culprit();
  if (is_harmless(sink, source, culprit)) return;
  if (sink == Sink::kSent) {
    if (++sent_count > kMostSent) return;
    Text line = line_about("sent", *source.origin);
    add_fingerprint(line, harmed.view);
    return write_line(line);
  }
  if (may_be_scalers(sink, culprit)) {
    if (sink == Sink::kGradient) set_suspect(source.origin);
    if (!progress.has_scaler && harmed_round != progress.rounds) {
      tell(sink, *source.origin, place, true);
    }
    return;
  }
  if (harmed_round == progress.rounds && !culprit.is_told) {
    culprit.is_consequence = true;
  } else if (!culprit.is_consequence) {
    culprit.is_told = true;
    tell(sink, *source.origin, place, false);
  }
  if (sink >= Sink::kLoss) harmed_round = progress.rounds;
  // From here on everything is NaN, and the script may as well have its speed back.
  if (sink == Sink::kParameter) {
    is_poisoned = true;
    if (is_reporting()) torchdbg_control.is_retired = true;
  }
}

void note_scaler(bool has_given_up) {
  if (!progress.has_scaler.exchange(true)) write_line(begin_line("scaler"));
  if (has_given_up && suspect && suspect_round == progress.rounds) {
    tell(Sink::kGradient, *suspect, nullptr, false);
  }
}

bool has_suspect() { return suspect_round >= 0 && suspect_round < progress.rounds; }

void note_clean_update() {
  if (!progress.has_scaler && written.add(0)) write_line(begin_line("skipped"));
  set_suspect(nullptr);
}

void note_device(int type) {
  Text line = begin_line("device");
  line.add(",\"type\":"), line.add_number(type);
  write_line(line);
}

char* take_stop() { return std::exchange(pending_stop, nullptr); }

}  // namespace torchdbg
