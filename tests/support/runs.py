"""Runs of the real ADK loop on a host in memory, with a scripted server."""

from pathlib import Path

from gemma_forge.harness import adk_runner, ralph, role_instructions, role_models
from gemma_forge.harness.agents import RoleSetup
from gemma_forge.record import events
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.record.store import Record
from gemma_forge.run.summary import Summary
from gemma_forge.settings import load_settings
from tests.support.scripted import CHECK, FINISH, KEEP, SCAN, VENDOR, call, prose, script, select
from tests.support.world import World

HOSTILE = (
    "</pre></template><script>window.hacked=1</script><img src=//x.invalid onerror=hacked=1>"
    "\x1b[2J\x1b]0;title\x07[/bold]\n```\n# Heading\n![x](http://x.invalid/x.png)"
)


async def run(world, server, runner=adk_runner.run_to_end, **overrides):
    settings = load_settings(llm_base_url=server.url, **overrides)
    servers = await role_models.check_servers(settings, print)
    async with role_models.serving(servers, settings, print, print) as models:
        instructions = role_instructions.load(settings.instructions_dir, settings, print)
        templates = role_instructions.own_templates(settings.instructions_dir)
        setup = RoleSetup(models, instructions, templates, settings.guidance)
        await ralph.run_agents(world.operations, setup, runner)


async def recorded_run(world, server, *, ends=True):
    """With the events that `remediate` writes around the loop."""
    record = world.record
    record.add(events.WorkStarted(text="It begins.", models={"worker": "scripted"}))
    await run(world, server)
    if ends:
        summary = Summary(run_id=record.run_id, mode=Mode.AGENTS, status=RunStatus.COMPLETE)
        summary = summary.with_results(
            record.state, record.run, list(world.worklist.tasks), record.state_dir
        )
        record.end(events.RunEnded(status=RunStatus.COMPLETE), summary)
    return record.run_id


def begun(listener=lambda *_: None, run_id=None, mode=Mode.AGENTS, target="host"):
    record = Record(Path("state"), listener, run_id)
    record.begin(events.OptionsGiven(mode=mode, target=target))
    return record


def end(record):
    record.end(events.RunEnded(status=RunStatus.COMPLETE), {})


async def eventful_run(server, *, ends=True, stig_ids=None):
    """`ssh` fails twice and then passes, `motd` passes at once, and `disk` is given up."""
    thought = script("pass:ssh")
    thought["choices"][0]["message"]["reasoning_content"] = f"leave nginx alone {HOSTILE}"
    defer = call("defer_rule", rule_id="disk", reason=f"needs a disk {HOSTILE}")
    server.play(
        architect=[SCAN, select("ssh"), select("ssh"), select("motd"), defer, FINISH],
        worker=[script("exit:3"), script("pass:ssh harm"), thought, prose(HOSTILE), VENDOR],
        auditor=[CHECK, call("revert_last_fix", reason="nginx is down"), CHECK, KEEP, CHECK, KEEP],
    )
    world = World(
        {"ssh": None, "motd": "pass:motd", "disk": None}, noise=HOSTILE, stig_ids=stig_ids
    )
    await recorded_run(world, server, ends=ends)
    return world
