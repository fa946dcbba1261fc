/* Which of the kernels this processor runs. Asking it is slow. */
#pragma once

#include "cpu/tasks.h"

typedef struct InstructionSet {
    const char *name;
    CpuKernels kernels;
} InstructionSet;

enum { MOST_INSTRUCTION_SETS = 5 };

/* The fastest comes last. Returns how many there are. */
size_t find_instruction_sets(InstructionSet sets[MOST_INSTRUCTION_SETS]);
CpuKernels select_cpu_kernels(void);

/* Some files are compiled once for each instruction set, which INSTRUCTION_SET names. On Arm, the
 * portable ones are NEON. */
#define JOINED(name, set) name##_##set
#define WITH_SUFFIX(name, set) JOINED(name, set)
#define FOR_THIS_SET(name) WITH_SUFFIX(name, INSTRUCTION_SET)
PackFunction pack_portable, pack_avx2;
MultiplyFunction multiply_portable, multiply_avx2, multiply_avx512;
MultiplyFunction multiply_int8_avx2, multiply_int8_avx_vnni, multiply_int8_avx512_vnni;
MultiplyFunction multiply_int8_neon, multiply_int8_neon_dot;
FinishFunction finish_portable, finish_avx2;
