// Where the NaN or inf in each storage came from. All but `may_be_marked` need the lock.
#pragma once

#include "../watcher/text.h"
#include "elements.h"

namespace torchdbg {

// Where several meet, the later of these is the likelier culprit.
enum class Cause { kUnwritten, kConstant, kOutside, kComputed };

struct Origin {
  Cause cause;
  unsigned kinds;
  // 0 for unwritten memory, whose contents differ from run to run.
  int64_t number;
  // The same for each time that one operator runs at one place.
  uint64_t site;
  // A smaller loss scale would have avoided it.
  bool depends_on_scale;
  bool is_after_backward, has_stopped, is_told;
  // It did its harm in a round that another origin had already spoilt.
  bool is_consequence;
  // The origin of the inf that this operator was given.
  Origin* parent;
  int64_t references;
  Text json;

  // An infinity that was put there on purpose.
  bool is_mask() const {
    return cause == Cause::kConstant ? !(kinds & kNan)
                                     : cause == Cause::kOutside && kinds == kBelow;
  }
  Origin& culprit() { return parent && !parent->is_mask() ? parent->culprit() : *this; }
};

// A counted reference.
class Held {
 public:
  Held(Origin* origin = nullptr) : origin_(origin) { origin_ && ++origin_->references; }
  Held(const Held& other) : Held(other.origin_) {}
  Held& operator=(Held other);
  ~Held();
  Origin* operator->() const { return origin_; }
  operator Origin*() const { return origin_; }

 private:
  Origin* origin_;
};

struct Source {
  Held origin;
  // The values have been through a sum or the like, and so have spread to others.
  bool is_mixed = false;
};

class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  ~Lock();
};

void guard_forks();

// It rises with every mark.
uint64_t mark_count();
bool may_be_marked(const char* storage);
void mark(const View& view, unsigned kinds, const Source& source);
void unmark(const char* storage);
// Empty unless a mark made after `since` accounts for values of these kinds.
Source source_of(const View& view, unsigned kinds, uint64_t since = 0);

}  // namespace torchdbg
