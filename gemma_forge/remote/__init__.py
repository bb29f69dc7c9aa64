"""The controller's way to the target: SSH, the helper's start, and a typed client for it.

Begin with `host`, the client. Beneath it, `ssh_link` encodes requests, `redaction` removes secrets
from the replies, `channel` carries both, and `ssh` logs in. The requests themselves are declared in
`protocol/messages/`. On top of the client, `claiming`, `reconnecting` and `restoring` say how long
a run waits for the host, and when it gives up and calls for a person.
"""
