/* The entry point of a candidate that is a .cu file. */
#pragma once
#include <cuda_runtime_api.h>
#include <stdint.h>

#define FARM_MAX_RANK 8

typedef enum {
  FARM_FLOAT32, FARM_FLOAT16, FARM_BFLOAT16, FARM_FLOAT64, FARM_FLOAT8_E4M3, FARM_FLOAT8_E5M2,
  FARM_INT64, FARM_INT32, FARM_INT16, FARM_INT8, FARM_UINT8, FARM_BOOL
} FarmType;

typedef struct {
  void* data; /* On the GPU. */
  FarmType type;
  int rank;
  int64_t size[FARM_MAX_RANK];
  int64_t stride[FARM_MAX_RANK]; /* In elements. */
} FarmTensor;

typedef struct {
  const FarmTensor* tensors; /* The task's tensor arguments, in order, */
  const double* numbers;     /* and its other arguments. */
  int tensor_count, number_count;
  cudaStream_t stream; /* Launch on this one. */
} FarmCall;

#ifdef __cplusplus
extern "C" {
#endif

/* Yours to define. */
void run(const FarmCall* call);

/* Adds a new contiguous tensor to the call's outputs, and returns its memory, which is not set. */
void* farm_output(const FarmCall* call, FarmType type, int rank, const int64_t* size);

/* Adds one of the call's own tensors to its outputs, for a task that works in place. */
void farm_output_in_place(const FarmCall* call, int tensor);

/* Memory for the kernels of this call, which is not set. */
void* farm_scratch(const FarmCall* call, int64_t bytes);

#ifdef __cplusplus
}
#endif
