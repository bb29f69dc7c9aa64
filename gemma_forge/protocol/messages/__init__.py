"""Every request that the helper answers, with its reply, in one module for each subject.

Begin with `changes`, which has the life of a fix. To add a request, declare it here and give it a
handler in the module of the same name in `on_host/handlers/`. A reply's text is redacted unless its
type says otherwise: see `protocol/screening.py`.

Some replies are also stored: in the record, in the host's store, in a fetched scan or in the digest
of a saved plan. Their docstrings say so. Do not rename their fields, and give a new one a default.
"""
