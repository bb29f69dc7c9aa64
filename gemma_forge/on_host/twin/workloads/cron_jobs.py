"""Cron jobs: each is run as cron would run it, under its own account and through PAM."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shlex
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge.on_host.system import commands, cron, units
from gemma_forge.on_host.system.cron import CronJob
from gemma_forge.on_host.twin.workloads import common, outputs, services
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.on_host.twin.workloads.job_definition import JobDefinition
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

_AT_BOOT = "@reboot"
_REFUSED_BY_PAM = 224  # systemd's exit status for that
_ENVIRONMENT = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
# The end of a line that hides the job's errors, or mails or logs them. We want to read them.
_HIDES_ERRORS = re.compile(r"""\s2>>?\s*(&1|[^\s|;&'"()`]+)(?=\s*(\|[^|;&]*|>>?\s*\S+)?\s*$)""")
_BOTH_STREAMS = re.compile(r"\s&(>>?\s*\S+\s*)$")


@dataclass(frozen=True)
class CronRun:
    job: CronJob  # without a command if the site has ruled it out
    others: tuple[str, ...] = field(default=(), repr=False)  # the other commands of its table

    kind = WorkloadKind.JOB

    @property
    def name(self) -> str:
        return f"the cron job {self.job.place} (as {self.job.account})"

    def attempt(self, facts: HostFacts) -> Observation:
        if not self.job.command:
            return Observation(common.NEVER_RUN)
        began, unit = outputs.now(), f"cron-job-{os.urandom(4).hex()}.service"
        job = as_it_is_now(self.job, self.others, cron.jobs())
        done = commands.run(_command(job, unit, "--wait", "--pipe"), common.NO_LIMIT)
        if done.status == _REFUSED_BY_PAM:
            why = common.telling(services.journal_of(unit))
            return Observation(Fault("is refused by PAM", quote=why))
        seen = replace(common.observed(done), outputs=outputs.written_since(began))
        return replace(seen, definition=JobDefinition.of([job.command]))


@dataclass(frozen=True)
class BootJob:
    """An `@reboot` job. The twin's boot has started it, and it may run for good."""

    job: CronJob
    others: tuple[str, ...] = field(default=(), repr=False)  # as in `CronRun`

    kind = WorkloadKind.SERVICE

    @property
    def name(self) -> str:
        return CronRun(self.job).name

    def attempt(self, _: HostFacts) -> Observation:
        unit = _boot_unit(as_it_is_now(self.job, self.others, cron.jobs()))
        [shown] = units.show("ActiveState", [unit])
        if shown["ActiveState"] != "active":
            return Observation(Fault("fails", quote=common.telling(services.journal_of(unit))))
        return Observation()


def as_it_is_now(was: CronJob, others: Sequence[str], jobs: Sequence[CronJob]) -> CronJob:
    """Find a job among today's `jobs`, since a fix may have edited its line.

    `others` are the other commands that its table had. If the job is gone, the old one is returned.
    So removing a job does not hide the harm to it.
    """
    table = [job for job in jobs if (job.path, job.schedule) == (was.path, was.schedule)]
    same = [job for job in table if job.command == was.command]
    edited = [job for job in table if job.command not in others]
    return min(same or edited, key=lambda job: abs(job.line - was.line), default=was)


def find(facts: HostFacts) -> Iterator[CronRun | BootJob]:
    """Yield the jobs in the order of their time of day, since one may feed the next.

    The scripts of cron.daily and the like are jobs of their own, so their `run-parts` is none.
    """
    ruled_out = [path for path in facts.settings.never_run if path.startswith("/")]
    jobs = sorted([*cron.jobs(), *cron.periodic_scripts()], key=_time_of_day)
    for job in jobs:
        others = tuple(one.command for one in jobs if one.path == job.path and one is not job)
        if job.schedule == _AT_BOOT:
            yield BootJob(job, others)
        elif not (job.starts_periodic_scripts or job.path in ruled_out):
            calls_one = any(path in job.command for path in ruled_out)
            yield CronRun(replace(job, command="") if calls_one else job, others)


def start_boot_jobs() -> None:
    """Start the `@reboot` jobs, and do not wait: many of them are daemons."""
    for job in cron.jobs():
        if job.schedule == _AT_BOOT:
            with contextlib.suppress(OSError):
                commands.run(_command(job, _boot_unit(job), "--remain-after-exit"))


def _boot_unit(job: CronJob) -> str:
    return f"cron-boot-{zlib.crc32(os.fsencode(job.path + job.command))}.service"


def script_of(job: CronJob) -> str:
    """Return a script that does what cron does with the job, but lets its errors be seen."""
    command, *lines = (part.replace("\\%", "%") for part in re.split(r"(?<!\\)%", job.command))
    command = _BOTH_STREAMS.sub(r" \1", _HIDES_ERRORS.sub("", command))
    environment = {**_ENVIRONMENT, **job.environment}
    script = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    feed = shlex.quote("".join(f"{line}\n" for line in lines))
    script.append(f'cd "$HOME"; printf %s {feed} | "$SHELL" -c {shlex.quote(command)}')
    return "\n".join(script)


def _command(job: CronJob, unit: str, *options: str) -> list[str]:
    try:
        account = pwd.getpwnam(job.account)
    except KeyError:
        raise OSError(f"there is no account {job.account}") from None
    script = common.script_file(script_of(job))
    os.chown(script, account.pw_uid, account.pw_gid)
    argv = ["systemd-run", "--quiet", f"--unit={unit}", f"--uid={job.account}"]
    if service := cron.pam_service(job):
        argv.append(f"--property=PAMName={service}")
    return [*argv, *options, "/bin/sh", script]


def _time_of_day(job: CronJob) -> tuple[int, ...]:
    """Return the first hour and minute of a schedule. One that has none comes first."""
    minute, hour, *_ = [*job.schedule.split(), "", ""]
    return tuple(int(n[0]) if (n := re.match(r"\d+", part)) else 0 for part in (hour, minute))
