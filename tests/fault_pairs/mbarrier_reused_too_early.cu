// A stage is free once one consumer warp has read it, so its mbarrier runs ahead of a late one.
#include "pipeline.h"

constexpr bool FAULTY = true;

void run(const FarmCall* call) {
  const Rows rows(call);
  pipeline<FAULTY ? kFreedByOneWarp : kNone><<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
