"""A device with an L4's memory, so that vLLM chooses the defaults that it would for one."""

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class NoDevice(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    supported_dtypes = (torch.bfloat16,)

    @classmethod
    def get_device_name(cls, device_id=0):
        return "stand-in for an L4"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 23034 << 20

    @classmethod
    def support_hybrid_kv_cache(cls):
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "builtins.object"  # never made
