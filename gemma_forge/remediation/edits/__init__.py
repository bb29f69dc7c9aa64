"""The typed edits: small changes, such as setting one option, that the Worker makes by name.

Each becomes a plain script that can run twice, on any host. Begin with `registry`, which says how
to add one. `of_text` has the edits of a file's lines, and `of_system` all others.
"""
