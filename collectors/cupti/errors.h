/* The names of CUDA's results. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A static name as in source; NULL for success and for "not ready", which is no failure. */
const char *errors_name(int32_t result, bool of_driver);
