// LTTng reads this file several times over, each time with other definitions of its macros.
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "tests/bench/lttng_events.h"

#if !defined(BENCH_LTTNG_EVENTS) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define BENCH_LTTNG_EVENTS

#include <lttng/tracepoint.h>
#include <stdint.h>

LTTNG_UST_TRACEPOINT_EVENT(bench, allocate, LTTNG_UST_TP_ARGS(uint64_t, address, uint64_t, bytes, int, status),
                           LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, address, address)
                                               lttng_ust_field_integer(uint64_t, bytes, bytes)
                                               lttng_ust_field_integer(int, status, status)))

LTTNG_UST_TRACEPOINT_EVENT(bench, release, LTTNG_UST_TP_ARGS(uint64_t, address, int, status),
                           LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, address, address)
                                               lttng_ust_field_integer(int, status, status)))

#endif

#include <lttng/tracepoint-event.h>
