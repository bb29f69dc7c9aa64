"""Explain why a rule's OVAL check fails, in plain words. Begin with `ways_to_pass`.

It walks the check in a `results_file`, and has `failed_tests` explain each test that fails.
`text_tests` does that for tests of a file's text, and `patterns` makes a line that would pass. The
answer has the types in `conditions`.
"""
