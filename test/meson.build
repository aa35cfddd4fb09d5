if get_option('tests')
  subdir('support')
  subdir('unit')
  subdir('system')
  subdir('guest')
  subdir('cli')
  subdir('registrars')
  subdir('cxx')
  subdir('examples')
endif
if get_option('benchmarks')
  subdir('bench')
endif
