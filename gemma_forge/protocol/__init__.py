"""What the controller and the host share: the types that cross between them, and their codec.

Begin with `link`, which says what a request is and how it is asked. `messages/` declares every
request with its reply, `codec` turns them into JSON and back, and `screening` says which texts are
redacted. The other modules hold values and pure functions that both sides need.

Everything here runs on Python 3.9's standard library, and does no I/O.
"""
