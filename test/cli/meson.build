if is_disabler(memfeed_command)
  subdir_done()
endif

# Stacks are checked against its source, so it keeps its lines and its frames in any build type.
subject = executable(
  'subject', 'subject.cpp',
  cpp_args: ['-g'],
  include_directories: private_includes,
  dependencies: [memfeed_dep, threads_dep, dl_dep],
  override_options: ['optimization=0'],
)
unhooked_sbrk = shared_module('unhooked-sbrk', 'unhooked_sbrk.c', dependencies: dl_dep)

foreach name : ['run', 'doctor', 'trace', 'report', 'perfetto']
  test(
    'cli-' + name, find_program(name + '.sh'),
    args: [memfeed_command, subject],
    depends: cli_libraries + [unhooked_sbrk],
    protocol: 'tap',
    suite: 'cli',
    timeout: 300,
  )
endforeach
