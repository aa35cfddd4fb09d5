# The quick ones. tools/platforms builds these programs for the other platforms.
job = executable('job', 'job.c', dependencies: [memfeed_dep, threads_dep])
run_job = find_program('run-job')
test('job', run_job, args: job, suite: 'platforms')
test('a user-level thread moves',
     executable('moving-thread', 'moving_thread.c', dependencies: [memfeed_dep, threads_dep]),
     suite: 'platforms')

foreach sanitizer : ['address', 'thread']
  flag = '-fsanitize=' + sanitizer
  sanitized = executable(
    'job-' + sanitizer, 'job.c',
    c_args: flag, link_args: flag, dependencies: [memfeed_dep, threads_dep],
    override_options: ['b_sanitize=none'],
  )
  test('job under the @0@ sanitizer'.format(sanitizer), run_job, args: sanitized,
       env: {'ASAN_OPTIONS': 'quarantine_size_mb=0'}, suite: 'platforms')
endforeach
test('job under valgrind', find_program('under-valgrind'), args: job, suite: 'platforms')

if is_variable('memfeed_archive') and 'shared' in library_kinds and sites_option.allowed()
  # Sites are looked for in libraries that have malloc in their name.
  sites_test = executable(
    'sites-test', 'sites_test.c',
    include_directories: public_includes,
    link_with: [memfeed_archive, shared_library('sites-malloc', 'sites.S')],
  )
  test('sites', sites_test, args: memfeed_lib, suite: 'platforms', timeout: 120)
endif
