/* A plug-in that brings memfeed into a process. */
#include <memfeed/base.h>

const char* embedded_version(void) { return memfeed_version(); }
