run_in_guest = find_program(meson.project_source_root() / 'tools/guest')
quick_to_build = ['optimization=0', 'debug=false']

uring_test = executable(
  'uring', 'uring.cpp',
  dependencies: [memfeed_uring_dep, catch_dep],
  override_options: quick_to_build,
)
verbs_test = executable(
  'verbs', 'verbs.cpp',
  dependencies: [memfeed_verbs_dep, catch_dep],
  override_options: quick_to_build,
)

# io_uring counts locked memory for the whole user, so other tests would use up its limit.
test('uring registrar', uring_test, suite: 'registrars', is_parallel: false, timeout: 120)
test('uring registrar in the guest', run_in_guest, args: uring_test, suite: 'guest', timeout: 600)
test('verbs registrar', run_in_guest, args: verbs_test, suite: 'guest', timeout: 600)
