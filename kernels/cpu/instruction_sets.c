#include "cpu/instruction_sets.h"

#ifdef WITH_X86
#include <cpuid.h>

static bool has_avx_vnni(void)
{
    enum { EXTENDED_FEATURES = 7, AVX_VNNI = 1 << 4 };
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(EXTENDED_FEATURES, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI);
}
#endif

#if defined(WITH_ARM) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOT_PRODUCT (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#elif defined(__ARM_FEATURE_DOTPROD) /* as on every Mac */
#define HAS_DOT_PRODUCT true
#else
#define HAS_DOT_PRODUCT false
#endif

/* Each set has the kernels of the one before it, but for those that it improves. */
#define ADD_SET(set, ...) (__VA_ARGS__, sets[count++] = (InstructionSet){set, kernels})

size_t find_instruction_sets(InstructionSet sets[MOST_INSTRUCTION_SETS])
{
    size_t count = 0;
    CpuKernels kernels;
    ADD_SET("portable",
            kernels = (CpuKernels){pack_portable, multiply_portable, NULL, finish_portable});
#ifdef WITH_X86
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return count;
    ADD_SET("AVX2",
            kernels = (CpuKernels){pack_avx2, multiply_avx2, multiply_int8_avx2, finish_avx2});
    if (has_avx_vnni())
        ADD_SET("AVX-VNNI", kernels.multiply_int8 = multiply_int8_avx_vnni);
    if (__builtin_cpu_supports("avx512f"))
        ADD_SET("AVX-512", kernels.multiply = multiply_avx512);
    if (__builtin_cpu_supports("avx512vnni"))
        ADD_SET("AVX-512 VNNI", kernels.multiply_int8 = multiply_int8_avx512_vnni);
#endif
#ifdef WITH_ARM
    ADD_SET("NEON", kernels.multiply_int8 = multiply_int8_neon);
    if (HAS_DOT_PRODUCT)
        ADD_SET("NEON dot product", kernels.multiply_int8 = multiply_int8_neon_dot);
#endif
    return count;
}

CpuKernels select_cpu_kernels(void)
{
    InstructionSet sets[MOST_INSTRUCTION_SETS];
    return sets[find_instruction_sets(sets) - 1].kernels;
}
