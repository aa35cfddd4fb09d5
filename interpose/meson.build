interpose_sources = files('hook.cpp', 'sites.cpp', 'trial.cpp', 'userfaultfd.cpp')

# The shared library and the archive each have their own sites, since they may differ in decoder.
architecture = host_machine.cpu_family()
sites_option = get_option('sites').require(
  architecture in ['x86_64', 'aarch64'],
  error_message: 'syscall sites are not written for this architecture',
)
site_sources = {}
site_deps = {}
archive_decoder = ''
foreach kind : library_kinds
  sources = ['patch.cpp', 'sites_@0@.cpp'.format(architecture), 'stubs_@0@.S'.format(architecture)]
  decoder = []
  if sites_option.disabled()
    sources = ['sites_none.cpp']
  elif architecture == 'x86_64'
    decoder = cpp.find_library(
      'Zydis', required: false, kwargs: kind == 'static' ? {'static': true} : {})
    if decoder.found() and cpp.has_header_symbol('Zydis/Zydis.h', 'ZydisDecoderDecodeInstruction')
      sources += 'decoder_zydis.cpp'
    else
      decoder = dependency('capstone', required: sites_option, include_type: 'system')
      sources += 'decoder_capstone.cpp'
    endif
    if not decoder.found()
      warning('Without Zydis 4 or Capstone (libcapstone-dev) the', kind,
              'library patches no syscall site, and each hit costs an ioctl.')
      sources = ['sites_none.cpp']
      decoder = []
    elif kind == 'static'
      archive_decoder = 'decoder_zydis.cpp' in sources ? 'Zydis' : 'capstone'
    endif
  endif
  site_sources += {kind: files(sources)}
  site_deps += {kind: decoder}
endforeach

# Whatever the build type, these two rely on the optimiser: the handler must inline all that it
# calls, and the shim's syscall() must leave by a tail call.
hook_objects = {}
foreach name, arguments : {
  'site_handler': cpp.get_supported_arguments(
    # clang cannot read the standard headers without the x87.
    architecture == 'x86_64' ? ['-mno-sse', '-mno-mmx'] : ['-mgeneral-regs-only'],
  ),
  'symbols': [],
}
  hook_objects += {
    name: static_library(
      name, name + '.cpp',
      cpp_args: core_args + arguments + ['-fno-stack-protector', '-fno-sanitize=all'],
      include_directories: [public_includes, private_includes],
      override_options: ['optimization=2', 'b_lto=false', 'b_coverage=false'],
      gnu_symbol_visibility: 'inlineshidden',
      pic: true,
      build_by_default: false,
    ).extract_all_objects(recursive: false),
  }
endforeach
archive_sources = files('archive.cpp')
