nvcc_args = [
  '-std=c++17', '-O3', '--compress-mode=size',
  '-I', meson.project_source_root() / 'kernels', '-I', meson.project_source_root() / 'src',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics,-Wall',
  get_option('werror') ? '--Werror=all-warnings' : [],
]

# GPUs after Hopper JIT-compile the compute_80 PTX when they first load it. 'older' is that PTX
# assembled for Hopper, where tests/gpu/check_kernels.py can run it.
architectures = {
  'all': ['-gencode=arch=compute_90a,code=sm_90a', '-gencode=arch=compute_80,code=[sm_80,compute_80]'],
  'older': ['-gencode=arch=compute_80,code=sm_90'],
}
units = {
  'launch': ['launch.cu', []],
  'gather': ['gather.cu', []],
  'attention': ['attention.cu', []],
  'norm': ['norm.cu', []],
  'router': ['router.cu', []],
  'gemv_f16': ['gemv.cu', '-DACTIVATION=half'],
  'gemv_bf16': ['gemv.cu', '-DACTIVATION=nv_bfloat16'],
  'matmul_f16': ['matmul.cu', '-DACTIVATION=half'],
  'matmul_bf16': ['matmul.cu', '-DACTIVATION=nv_bfloat16'],
}

# The CUDA runtime is linked statically, and opens the driver when it is first called.
toolkit = import('fs').parent(import('fs').parent(nvcc.full_path()))
cudart = cc.find_library('cudart_static', dirs: [toolkit / 'lib64', toolkit / 'lib'])

cuda_kernels = {}
foreach flavour, gencode : architectures
  objects = []
  foreach name, unit : units
    objects += custom_target(
      input: unit[0], output: f'@name@_@flavour@.o', depfile: f'@name@_@flavour@.d',
      command: [nvcc, nvcc_args, gencode, unit[1], '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
  endforeach
  cuda_kernels += {
    flavour: declare_dependency(
      sources: objects, dependencies: [cudart, dependency('threads'), dependency('dl')],
    ),
  }
endforeach
