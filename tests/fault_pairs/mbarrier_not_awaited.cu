// The producer relies on being the slowest warp.
#include "pipeline.h"

constexpr bool FAULTY = true;

void run(const FarmCall* call) {
  const Rows rows(call);
  pipeline<FAULTY ? kRefilledAtOnce : kNone><<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
