sources += files(
  'interface.c',
  'inventory.c',
  'layer_numbers.c',
  'matmul_roles.c',
  'mixtures.c',
  'outline.c',
  'weight_roles.c',
)
