kernel_includes = include_directories('.', '../src')
hidden = {'include_directories': kernel_includes, 'gnu_symbol_visibility': 'hidden'}

# Each instruction set, with its flags and the files that are compiled for it. cpu/instruction_sets.c
# selects among them at run time.
instruction_sets = {'portable': [[], ['cpu/pack.c', 'cpu/matmul.c', 'cpu/finish.c']]}
# Vectors are passed only to functions that are inlined, so -Wpsabi does not apply.
kernel_args = ['-Wno-psabi']
if host_machine.cpu_family() == 'x86_64' and not get_option('portable')
  instruction_sets += {
    'avx2': [['-mavx2', '-mfma'], ['cpu/pack.c', 'cpu/matmul.c', 'cpu/matmul_int8.c', 'cpu/finish.c']],
    'avx_vnni': [['-mavxvnni', '-mfma'], ['cpu/matmul_int8.c']],
    'avx512': [['-mavx512f', '-mfma'], ['cpu/matmul.c']],
    'avx512_vnni': [['-mavx512vnni', '-mfma'], ['cpu/matmul_int8.c']],
  }
  kernel_args += '-DWITH_X86'
elif host_machine.cpu_family() == 'aarch64' and not get_option('portable')
  has_dot_product = cc.get_define('__ARM_FEATURE_DOTPROD') != ''
  instruction_sets += {
    'neon': [[], ['cpu/matmul_int8.c']],
    'neon_dot': [has_dot_product ? [] : ['-march=armv8.2-a+dotprod'], ['cpu/matmul_int8.c']],
  }
  kernel_args += '-DWITH_ARM'
endif
# With sanitizers, optimizing the unrolled loops takes thirty times as long as not.
sanitized = get_option('b_sanitize') == 'none' ? [] : ['-O0']
matmuls = []
foreach name, flags_and_files : instruction_sets
  matmuls += static_library(
    'cpu_' + name, flags_and_files[1], kwargs: hidden,
    c_args: ['-DINSTRUCTION_SET=' + name, '-ffp-contract=fast', '-g1', kernel_args, flags_and_files[0], sanitized],
  )
endforeach

# The CPU kernels and the CUDA planner, which need neither ONNX Runtime nor CUDA.
host_kernels = declare_dependency(
  link_with: static_library(
    'host_kernels', 'cpu/instruction_sets.c', 'cpu/tasks.c', 'cpu/router.c', 'cuda/plan.c',
    '../src/abi/format.c',
    c_args: kernel_args, link_with: matmuls, kwargs: hidden,
  ),
  compile_args: kernel_args,
  include_directories: kernel_includes,
  dependencies: math,
)

library_parts = [host_kernels]
nvcc = find_program('nvcc', required: get_option('cuda').require(
  system == 'linux' and not meson.is_cross_build(),
  error_message: 'the CUDA kernels are built only on Linux, for the same machine',
))
has_cuda = nvcc.found()
if has_cuda
  release = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
  has_cuda = get_option('cuda').require(
    release.version_compare('>= 12.8'), error_message: f'nvcc is @release@, not 12.8 or later',
  ).allowed()
endif
summary('CUDA kernels', has_cuda, bool_yn: true)
if has_cuda
  subdir('cuda')
  library_parts += declare_dependency(
    sources: 'ort/on_cuda.c', compile_args: '-DWITH_CUDA', dependencies: cuda_kernels['all'],
  )
endif

ops_library = shared_library(
  'rewrite_ops', 'ort/attention.c', 'ort/kernel.c', 'ort/matmul.c', 'ort/on_cpu.c', 'ort/register.c',
  dependencies: library_parts, name_prefix: 'lib', kwargs: hidden,
  install: true, install_dir: library_folder,
)
