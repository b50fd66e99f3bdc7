/* Calls into CUPTI's profiling APIs, each of which takes one size-tagged struct. */
#pragma once

#include "collectors/cuda/cupti_library.h"

/* Declares a zeroed struct with its size and the given members set. */
#define METRIC_PARAMS(type, name, ...) \
    type name = {.structSize = type##_STRUCT_SIZE, __VA_ARGS__} /* NOLINT(bugprone-macro-*) */

/*
 * The same for a struct that later releases extend, up to the member with which it ended in 12.6:
 * CUPTI refuses a size that is newer than itself.
 */
#define METRIC_PARAMS_UP_TO(last, type, name, ...) \
    type name = {.structSize = CUPTI_PROFILER_STRUCT_SIZE(type, last), __VA_ARGS__} /* NOLINT */

/* A CUPTI from before 12.6 Update 2 lacks some of the functions. */
#define METRIC_CALL(function, params) \
    (CUPTI_FUNCTION(function) ? CUPTI_FUNCTION(function)(params) : CUPTI_ERROR_API_NOT_IMPLEMENTED)
