cli_option = get_option('cli').require(
  get_option('default_library') != 'static',
  error_message: 'the command preloads libmemfeed.so: use -Ddefault_library=shared or both',
)
cli_deps = [memfeed_dep, threads_dep]
foreach name : ['CLI11', 'fmt', 'RapidJSON', 'libdw']
  cli_deps += dependency(name, required: cli_option, disabler: true, include_type: 'system')
endforeach
unwind_dep = dependency('libunwind', required: get_option('libunwind'), disabler: true)
dl_dep = cpp.find_library('dl', required: false)

# The command finds its libraries relative to itself, so that an install can be moved.
bin_parts = (get_option('prefix') / get_option('bindir')).split('/')
lib_parts = (get_option('prefix') / get_option('libdir')).split('/')
bin_to_lib = '.'
common = 0
foreach i : range(bin_parts.length())
  if common == i and lib_parts.get(i, '/') == bin_parts[i]
    common += 1
  else
    bin_to_lib = bin_to_lib / '..'
  endif
endforeach
foreach i : range(common, lib_parts.length())
  bin_to_lib = bin_to_lib / lib_parts[i]
endforeach

style = configure_file(
  input: 'report/style.hpp.in',
  output: 'report_style.hpp',
  configuration: {'css': import('fs').read('report/style.css')},
)

memfeed_command = executable(
  'memfeed',
  'main.cpp', 'run.cpp',
  'common/process.cpp', 'common/system.cpp', 'common/text.cpp',
  'doctor/doctor.cpp', 'doctor/examine.cpp', 'doctor/ways.cpp',
  'report/job.cpp', 'report/page.cpp', 'report/read.cpp', 'report/report.cpp',
  'report/summary.cpp',
  'trace/recorder.cpp', 'trace/supervisor.cpp', 'trace/symbols.cpp', 'trace/trace_file.cpp',
  style,
  cpp_args: ['-DMEMFEED_BIN_TO_LIB="@0@"'.format(bin_to_lib)]
    + (uring_dep.found() ? ['-DMEMFEED_HAS_URING'] : []),
  include_directories: private_includes,
  dependencies: cli_deps + [dl_dep] + (uring_dep.found() ? [uring_dep] : []),
  install: true,
  install_rpath: '$ORIGIN' / bin_to_lib,
)
if is_disabler(memfeed_command)
  subdir_done()
endif

# These are loaded into other people's programs, and bring no C++ runtime with them.
loaded = {
  'cpp_args': ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics'],
  'link_args': ['-Wl,-z,now'],
  'include_directories': [private_includes, public_includes],
  'gnu_symbol_visibility': 'inlineshidden',
  'install': true,
  'install_rpath': '$ORIGIN',
}
cli_libraries = [
  shared_module(
    'memfeed-agent', 'agent/observer.cpp', 'agent/stats.cpp',
    dependencies: [memfeed_dep, threads_dep, dl_dep],
    kwargs: loaded,
  ),
  shared_module('memfeed-scratch', 'doctor/scratch.c', install: true),
]
if unwind_dep.found()
  cli_libraries += shared_module(
    'memfeed-stacks', 'agent/stacks.cpp', dependencies: [unwind_dep, threads_dep], kwargs: loaded,
  )
endif

install_man('memfeed.1')
