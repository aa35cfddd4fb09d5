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

# For tests that need a process a case, and real pins as their judge.
cases_lib = static_library(
  'cases', 'cases.cpp', 'device.cpp', 'systems.cpp',
  include_directories: [private_includes, public_includes],
  override_options: ['optimization=1'],
)
cases_dep = declare_dependency(
  link_with: cases_lib,
  include_directories: [private_includes, public_includes],
  dependencies: [threads_dep, cpp.find_library('dl', required: false)],
)
subjects_dep = declare_dependency(
  link_with: static_library('subjects', 'subjects.cpp', dependencies: [cases_dep, memfeed_dep]),
  dependencies: [cases_dep, memfeed_dep],
)
uring_pins_dep = declare_dependency(
  link_whole: static_library('uring-pins', 'uring_pins.cpp', dependencies: [cases_dep, uring_dep]),
  dependencies: uring_dep,
)
verbs_pins_dep = declare_dependency(
  link_whole: static_library('verbs-pins', 'verbs_pins.cpp', dependencies: [cases_dep, verbs_dep]),
  dependencies: verbs_dep,
)
