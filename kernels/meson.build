kernel_includes = include_directories('.', '../src')
hidden = {'include_directories': kernel_includes, 'gnu_symbol_visibility': 'hidden'}

# The CPU kernel is compiled once for each of these. cpu/tasks.c selects one at run time.
instruction_sets = {'portable': []}
kernel_args = []
if host_machine.cpu_family() == 'x86_64' and not get_option('portable')
  instruction_sets += {'avx2': ['-mavx2', '-mfma'], 'avx512': ['-mavx512f', '-mfma']}
  kernel_args += '-DWITH_X86'
endif
# With sanitizers, optimizing the unrolled loops takes thirty times as long as not.
sanitized = get_option('b_sanitize') == 'none' ? [] : ['-O0']
matmuls = []
foreach name, flags : instruction_sets
  # Vectors are passed only to functions that are inlined, so -Wpsabi does not apply.
  matmuls += static_library(
    'matmul_' + name, 'cpu/matmul.c', kwargs: hidden,
    c_args: ['-DMATMUL_TASK=matmul_task_' + name, '-ffp-contract=fast', '-Wno-psabi', '-g1', flags, sanitized],
  )
endforeach

# The CPU kernels and the CUDA planner, which need neither ONNX Runtime nor CUDA.
host_kernels = declare_dependency(
  link_with: static_library(
    'host_kernels', 'cpu/tasks.c', 'cpu/router.c', 'cuda/plan.c', '../src/abi/format.c',
    c_args: kernel_args, link_with: matmuls, kwargs: hidden,
  ),
  compile_args: kernel_args,
  include_directories: kernel_includes,
  dependencies: cc.find_library('m'),
)

library_parts = [host_kernels]
nvcc = find_program('nvcc', required: get_option('cuda'))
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

ops_library = shared_module(
  'rewrite_ops', 'ort/kernel.c', 'ort/on_cpu.c', 'ort/register.c',
  dependencies: library_parts, link_args: '-Wl,--no-undefined', kwargs: hidden,
  install: true, install_dir: library_folder,
)
