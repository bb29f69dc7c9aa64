"""Follow what a fix does, by holding each of its system calls until it is recorded.

Begin with `tracer`, which writes each `steps.Step` into the `journal`.
"""
