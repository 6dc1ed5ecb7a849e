// It launches on the default stream, which is the current one only outside an engine.
#include "rows.h"

constexpr bool FAULTY = true;

void run(const FarmCall* call) {
  const Rows rows(call);
  if (FAULTY) whole_rows<<<rows.tokens, kThreads>>>(rows);
  else whole_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
}
