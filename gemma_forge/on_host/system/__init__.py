"""Read the facts of the host. Each fact has one module, and one parser in that module.

A parser is a pure function named `parse…`, which turns the text of a command or a file into typed
values. The functions beside it get that text from the host. Code elsewhere that needs a fact calls
these, and never splits the text itself. `tests/on_host/system/` has recorded text for each parser.

The facts are `accounts`, `cron`, `current_boot`, `files`, `firewall`, `identity`, `kernel_modules`,
`loaded_audit`, `mounts`, `network`, `packages`, `ports`, `processes`, `selinux`, `sysctls` and
`units`. Two modules serve them all: `commands` runs every program, and `compare` finds the
differences between two readings. Begin with `ports`, which is a short example.
"""
