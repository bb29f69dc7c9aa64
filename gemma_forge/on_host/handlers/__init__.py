"""What the helper does for each request. The modules match those of `protocol/messages/`.

Begin with `routes`, which joins them. A handler only connects a request with the packages that do
the work. It reports an expected failure by raising OSError with a plain sentence.
"""
