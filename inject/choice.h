/* Settles, once a process, which collector it uses. Any thread may call; errno is kept. */
#pragma once

#include <stdbool.h>

/* The driver is starting. */
void choice_for_driver(void);
/* See capture_begin_hooks. */
bool choice_for_hooks(bool driver_started);
/* In a forked child, which may use no collector if its parent had started CUDA. */
void choice_forget(void);
