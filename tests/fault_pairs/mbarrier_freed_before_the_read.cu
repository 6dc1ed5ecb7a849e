// The counts are right, but a consumer lets go of a stage and then reads it.
#include "pipeline.h"

constexpr bool FAULTY = true;

void run(const FarmCall* call) {
  const Rows rows(call);
  pipeline<FAULTY ? kFreedBeforeTheRead : kNone><<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
