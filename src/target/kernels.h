/* Which provider has a kernel for which operator and types, in which release. The table is
 * generated from ONNX Runtime's kernel registries, by tools/generate_operators.py. */
#pragma once

#include "ir/conform.h"

/* The providers whose registry the runtime shows. */
typedef enum Registry { NO_REGISTRY, CPU_KERNELS, CUDA_KERNELS } Registry;

/* `schema` is the one that the release applies. The CPU provider counts as having a kernel for f16
 * where it has one for f32, since the runtime then puts Casts around that. */
bool has_kernel(Registry registry, const Schema *schema, const Binding *binding, Version release);

/* The release from which on some version of an operator, from `opset` on, has a kernel in which
 * `variable` stands for `dtype`; or NEVER. */
Version kernel_since(Registry registry, Schemas history, int64_t opset, const char *variable,
                     Dtype dtype);
