/* Counts the registrations that reach the kernel, below any cache. The program must export its
 * symbols (-rdynamic). */
#ifndef MEMFEED_TEST_REGISTRATIONS_H
#define MEMFEED_TEST_REGISTRATIONS_H

#ifdef __cplusplus
extern "C" {
#endif

long registrations(void);

#ifdef __cplusplus
}
#endif
#endif
