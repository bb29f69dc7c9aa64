"""The kinds of workload. This code runs inside the twin, and must never run on the host itself.

Each module has a frozen dataclass with a `name`, a `kind` and an `attempt`, and a function `find`
that lists the twin's workloads of that kind. `registry` joins them, and `common` has what they
share. A name is shown to people, so it holds no command line and no query.
"""
