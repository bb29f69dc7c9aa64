"""The tools that the agents can call, in one file for each role.

A tool is a docstring for the model and a few lines that call `remediation/operations.py`. The
docstring is sent with every request, so keep it short. `guard` wraps every call, and `declarations`
lists the tools for `eval`.
"""
