// A wait left over from debugging cannot be captured in a graph.
#include "rows.h"

constexpr bool FAULTY = true;

void run(const FarmCall* call) {
  const Rows rows(call);
  whole_rows<<<rows.tokens, kThreads, 0, call->stream>>>(rows);
  if (FAULTY) cudaDeviceSynchronize();
}
