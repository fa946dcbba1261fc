# The CUDA kernels without ONNX Runtime, for tests/support/cuda_kernels.py.
direct = []
foreach flavour, kernels : cuda_kernels
  direct += shared_module(
    'direct_' + flavour, 'direct.c', dependencies: [host_kernels, kernels], build_by_default: false,
  )
endforeach
alias_target('direct', direct)
