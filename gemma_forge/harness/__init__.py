"""The three agents, and the fixed policy that stands in for them under `--no-model`.

Begin with `ralph`, the loop. `agents` builds each agent, `tools/` has what it can call, `briefing/`
what it is told, and `request_writer` puts that into each request. `turns` and `stalls` end a turn
that is stuck. `loop` is the fixed policy. Both work only through `remediation/operations.py`.
"""
