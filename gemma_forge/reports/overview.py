"""Sum a run up in a few figures. They come from its events, so a crashed run has them too."""

from datetime import datetime

from pydantic import BaseModel

from gemma_forge.record.run import RunState


class Overview(BaseModel, frozen=True):
    """One run's line in `runs` and in the report."""

    run_id: str
    started: datetime
    target: str
    mode: str
    status: str
    models: list[str]
    findings_before: int | None  # on the host, whatever the run's selection
    findings_after: int | None
    check_errors: int  # the rules that its last scan could not check
    taken_back_after_reboot: int  # the rules whose fixes it kept, and then had to take back
    seconds: float
    prompt_tokens: int
    completion_tokens: int

    @classmethod
    def of(cls, run: RunState) -> "Overview":
        return cls(
            run_id=run.id,
            started=run.started,
            target=run.options.target,
            mode=run.options.mode,
            status=run.status,
            models=list(dict.fromkeys(run.models.values())),
            findings_before=run.before.on_host if run.before else None,
            findings_after=run.after.on_host if run.after else None,
            check_errors=run.check_errors,
            taken_back_after_reboot=len(set[str]().union(*run.lost_at_reboot.values())),
            seconds=run.seconds,
            prompt_tokens=run.prompt_tokens,
            completion_tokens=run.completion_tokens,
        )


def duration(seconds: float) -> str:
    """Write a time as people say it, such as "3 min 20 s"."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def clock(seconds: float) -> str:
    """Write the time since a run began as the terminal does, such as "3:20"."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}"
