"""gemma-forge hardens a running host to the DISA STIG without breaking the work on it.

Begin with `docs/internals/code.md`, or with `cli/main.py` for the commands and
`harness/ralph.py` for the agents' loop. The only public Python name is `models.vllm_llm.VllmLlm`.
"""
