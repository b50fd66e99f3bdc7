/*
 * Holds our threads still across a fork, in programs built with a sanitizer. Unlike the C library's
 * allocator, AddressSanitizer's (gcc 12) leaves the child any lock that another thread held, so our
 * threads could make a single-threaded program hang. In other programs a fork never waits.
 */
#pragma once

/* Before our threads start. It takes the loader's lock, so hold none of ours. */
void fork_gate_init(void);

/* Our threads allocate only between these two. Entering waits while a fork is under way. */
void fork_gate_enter(void);
void fork_gate_leave(void);

/* Before a fork. Waits up to a second for our threads to leave. */
void fork_gate_close(void);
/* After it: in the parent, and in the child. */
void fork_gate_open(void);
void fork_gate_forget(void);
