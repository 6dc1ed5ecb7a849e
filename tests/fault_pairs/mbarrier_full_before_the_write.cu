// The producer announces a stage and then fills it.
#include "pipeline.h"

constexpr bool FAULTY = true;

void run(const FarmCall* call) {
  const Rows rows(call);
  pipeline<FAULTY ? kFullBeforeTheWrite : kNone><<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
