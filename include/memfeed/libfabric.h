/* memfeed as the memory monitor of libfabric's own registration cache (libfabric 1.17 and later).
 * pkg-config: memfeed-libfabric. */
#ifndef MEMFEED_LIBFABRIC_H
#define MEMFEED_LIBFABRIC_H

#include <memfeed/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes memfeed the monitor of every domain opened from now on. libfabric keeps its own monitor
 * after an error: -EBUSY if a domain is open or a monitor has been imported (Open MPI imports one
 * unless OMPI_MCA_memory=^patcher), -ENOTSUP at level off, or an error of memfeed_open. */
MEMFEED_API int memfeed_libfabric_import(void);

/* Ends the monitor and its thread; domains opened later cache nothing until the next import.
 * -EBUSY while a domain is open. Without a monitor it does nothing. */
MEMFEED_API int memfeed_libfabric_remove(void);

#ifdef __cplusplus
}
#endif
#endif
