// Deciding whether an operator made the NaN or inf in its result, or passed it on. It needs the
// lock.
#pragma once

#include "scene.h"

namespace torchdbg {

// Of a result that is not finite. `flags` are the operator's traits.
Source blame(const Scene& scene, uint32_t flags, const Operand& result);
// Of an operand that is not finite. If no operator made it so, its origin is here.
Source trace(const Scene& scene, const Operand& operand);

}  // namespace torchdbg
