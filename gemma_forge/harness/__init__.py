"""The three agents, and the fixed policy that stands in for them under `--no-model`.

Begin with `ralph`, the loop. `agents` builds each agent, `tools/` has what it can call, `briefing/`
what it is told, and `turns` and `stalls` say whose turn it is and end a turn that is stuck. `loop`
is the fixed policy. Both work only through `remediation/operations.py`.
"""
