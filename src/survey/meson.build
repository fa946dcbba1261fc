sources += files(
  'inventory.c',
  'layer_numbers.c',
  'outline.c',
)
