"""Containers and sandboxed services, which need user namespaces."""

from __future__ import annotations

import shutil

from gemma_forge.on_host.in_use.kernel_setting import KernelSettingUse
from gemma_forge.on_host.in_use.use import MOST_NAMED, UseContext
from gemma_forge.on_host.system import processes
from gemma_forge.on_host.system.commands import PATH
from gemma_forge.protocol.wording import some

_ENGINES = ("podman", "docker", "flatpak", "apptainer")  # each needs one only while it runs


class UserNamespaces(KernelSettingUse):
    def __init__(self, context: UseContext) -> None:
        users = [one["Id"] for one in context.services if one["PrivateUsers"] not in ("no", "")]
        for pid in processes.in_other_user_namespaces():
            if not processes.is_ours(pid):
                users.append(processes.service_of(pid) or processes.name_of(pid))
        users += [engine for engine in _ENGINES if shutil.which(engine, path=PATH)]
        users = list(dict.fromkeys(filter(None, users)))
        harm = f"stop what needs a user namespace: {some(users, MOST_NAMED)}"
        super().__init__(context, ["user.max_user_namespaces"] if users else [], "0", harm)
