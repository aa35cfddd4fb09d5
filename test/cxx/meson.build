test(
  'C++ layer',
  executable(
    'layer', 'layer.cpp',
    dependencies: [memfeed_dep, catch_dep],
    override_options: ['optimization=0', 'debug=false', 'warning_level=3'],
  ),
  suite: 'unit',
)
