/* What the feed and the cache share: errors, the level of coverage, and settings.
 *
 * Calls return 0, or a count, or a negative errno. All are thread-safe; none is signal-safe. */
#ifndef MEMFEED_BASE_H
#define MEMFEED_BASE_H

#include <stddef.h>
#include <stdint.h>

#define MEMFEED_API __attribute__((visibility("default")))

/* A call through the GOT saves the PLT's jump, which is a tenth of a hit. */
#if defined(__GNUC__) && !defined(__clang__)
#define MEMFEED_HOT_API __attribute__((visibility("default"), noplt))
#else
#define MEMFEED_HOT_API MEMFEED_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". */
MEMFEED_API const char* memfeed_version(void);

/* Why this thread's last failing call failed, and the remedy. Never null. */
MEMFEED_API const char* memfeed_last_error(void);

/* For registrars and front ends: sets this thread's message and returns `error`. */
MEMFEED_API int memfeed_set_error(int error, const char* message);

/* Which changes of pages are seen. The manual's guarantees list the gaps of each level. */
enum {
  MEMFEED_LEVEL_OFF = 0,     /* none: nothing is cached or watched */
  MEMFEED_LEVEL_HOOKS = 1,   /* calls through libc, ld.so or the allocator */
  MEMFEED_LEVEL_CHECKED = 2, /* every call; a hit costs one ioctl */
  MEMFEED_LEVEL_FULL = 3     /* every call */
};

/* "off", "hooks", "checked" or "full". */
MEMFEED_API const char* memfeed_level_name(unsigned level);

enum { MEMFEED_SOURCE_SYMBOLS = 1, MEMFEED_SOURCE_SITES = 2, MEMFEED_SOURCE_USERFAULTFD = 4 };

typedef struct memfeed_status {
  size_t size;
  unsigned level;
  unsigned sources; /* the MEMFEED_SOURCE_ layers that were seen to work */
  char reason[256]; /* why the level is what it is */
} memfeed_status;
#define MEMFEED_STATUS_INIT \
  { sizeof(memfeed_status), 0, 0, "" }

/* The process's level now. It is off while no feed or cache is open. */
MEMFEED_API int memfeed_get_status(memfeed_status* status);

typedef struct memfeed_setting {
  size_t size;
  const char* name;     /* the environment variable */
  const char* accepts;  /* the values that it takes */
  const char* fallback; /* what holds while it is unset */
  const char* help;
  const char* value; /* its text in the environment, or null */
} memfeed_setting;
#define MEMFEED_SETTING_INIT \
  { sizeof(memfeed_setting), 0, 0, 0, 0, 0 }

/* Describes setting number `index`; -ENOENT past the last one. A value that cannot be understood
 * gives -EINVAL and a message, with `setting` filled all the same. */
MEMFEED_API int memfeed_get_setting(size_t index, memfeed_setting* setting);

#ifdef __cplusplus
}
#endif
#endif
