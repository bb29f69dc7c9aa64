"""vLLM finds this through stand_in-0.dist-info, and so learns of a device that computes nothing."""


def platform() -> str:
    return "stand_in_platform.NoDevice"
