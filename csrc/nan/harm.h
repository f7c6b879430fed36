// What becomes of a NaN or inf: a line in the file of findings, a stop, or nothing. What takes an
// origin, or changes the suspect, needs the lock.
#pragma once

#include "scene.h"

namespace torchdbg {

// In the order of SINKS in agent/nans/entries.py.
enum class Sink { kSent, kResult, kSaved, kChoice, kError, kLoss, kGradient, kParameter };

// From now on, harm is written to this file.
void report_to(const char* path);
bool is_reporting();

// Ends the origin's JSON.
void note_origin(Origin& origin, Type type);
void note_harm(Sink sink, const Source& source, const Operand& harmed, const Place* place);
// torch's loss scaler has looked for an overflow, or with `has_given_up` has run out of scale.
void note_scaler(bool has_given_up);
// Whether an overflow in the gradients is waiting to be judged. It needs no lock.
bool has_suspect();
void note_clean_update();
void note_device(int type);

// What the debugger is to be told, if this thread should now stop. The caller frees it.
char* take_stop();

}  // namespace torchdbg
