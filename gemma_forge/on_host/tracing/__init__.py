"""Follow what a fix does while it runs, so that exactly that can be restored or undone later.

A fix runs under a seccomp filter (`seccomp`). The kernel holds each system call that could change
the host, and asks us whether it may go on. `syscalls` decodes the held call into a path and what is
about to happen to it. `tracer` then has the `journal` save the file's present state, lets the call
go on, and records the new state once the fix has finished with the file. Such a pair of states is a
`steps.Step`. `coverage` says in which places this is done. A fix can also have a service or the
kernel do its work, outside the filter: `orders` recognises those calls, and `order_tracker` tells
`attribution.ledger` when each begins and ends.

Begin with `tracer`. docs/internals/tracing.md follows one fix through all of it.
"""
