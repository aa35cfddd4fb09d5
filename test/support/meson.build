catch2_dep = dependency('catch2', fallback: ['catch2', 'catch2_dep'])
catch_dep = declare_dependency(
  link_with: static_library(
    'catch-main', 'main.cpp',
    include_directories: private_includes,
    dependencies: catch2_dep,
    override_options: ['optimization=0', 'debug=false'],
  ),
  include_directories: private_includes,
  dependencies: [catch2_dep, threads_dep],
)
