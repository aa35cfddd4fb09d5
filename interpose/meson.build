interpose_sources = files('hook.cpp', 'sites.cpp', 'trial.cpp', 'userfaultfd.cpp')
interpose_deps = []

sites_option = get_option('sites').require(
  host_machine.cpu_family() == 'x86_64',
  error_message: 'syscall sites are not written for this architecture',
)
zydis_dep = cpp.find_library('Zydis', has_headers: 'Zydis/Zydis.h', required: sites_option)
if zydis_dep.found() and cpp.has_header_symbol(
  'Zydis/Zydis.h', 'ZydisDecoderDecodeInstruction', required: sites_option,
)
  interpose_sources += files('sites_x86_64.cpp', 'stubs_x86_64.S')
  interpose_deps += zydis_dep
else
  warning('Without Zydis 4 (libzydis-dev) no syscall site is patched, and each hit costs an ioctl.')
  interpose_sources += files('sites_none.cpp')
endif

# Whatever the build type, these two rely on the optimiser: the handler must inline all that it
# calls, and the shim's syscall() must leave by a tail call.
hook_objects = {}
foreach name, arguments : {
  'site_handler': cpp.get_supported_arguments('-mgeneral-regs-only'),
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
no_symbols_sources = files('no_symbols.cpp')
