registrations_dep = declare_dependency(
  sources: files('registrations.c'),
  link_args: '-rdynamic',
  dependencies: dl_dep,
)

test(
  'verbs preload', run_in_guest,
  args: [
    files('run-verbs-preload'),
    verbs_preload,
    shared_module('chained-device', 'chained_device.c', dependencies: [verbs_dep, dl_dep]),
    executable(
      'verbs-preload', 'verbs_preload.cpp',
      dependencies: [catch_dep, verbs_dep, registrations_dep],
    ),
    executable(
      'late-loader', 'late_loader.c',
      dependencies: [registrations_dep, verbs_headers_dep],
    ),
  ],
  suite: 'guest',
  timeout: 600,
)

test(
  'libfabric monitor', run_in_guest,
  args: [
    files('run-libfabric-monitor'),
    executable(
      'libfabric-monitor', 'libfabric_monitor.cpp',
      dependencies: [catch_dep, memfeed_libfabric_dep, registrations_dep],
    ),
    verbs_preload,
  ],
  suite: 'guest',
  timeout: 600,
)

executable(
  'preload-hit', 'preload_hit.c',
  link_with: [
    verbs_preload,
    shared_library('null-device', 'null_device.c', dependencies: verbs_headers_dep),
  ],
  dependencies: verbs_headers_dep,
)
