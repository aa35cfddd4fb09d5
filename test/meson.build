if get_option('tests')
  subdir('support')
  subdir('unit')
  subdir('system')
  subdir('guest')
  subdir('cli')
endif
if get_option('benchmarks')
  subdir('bench')
endif
