"""Hardens a running host to the DISA STIG. Only `models.vllm_llm.VllmLlm` is public."""
