"""Runs the main job from a library that ctypes loads with RTLD_LOCAL, and closes that again.

Usage: late.py LIBRARY LEVEL
"""

import ctypes
import mmap
import os
import sys
import threading

threading.Thread(target=threading.Event().wait, daemon=True).start()
job = ctypes.CDLL(sys.argv[1], os.RTLD_LOCAL)
arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
assert job.main(len(arguments), (ctypes.c_char_p * len(arguments))(*arguments)) == 0

process = ctypes.CDLL(None)
assert not hasattr(process, "memfeed_version")
assert process.dlclose(ctypes.c_void_p(job._handle)) == 0
mmap.mmap(-1, 1 << 20).close()  # the patched sites still lead somewhere
