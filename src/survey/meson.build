sources += files(
  'interface.c',
  'inventory.c',
  'layer_numbers.c',
  'outline.c',
)
