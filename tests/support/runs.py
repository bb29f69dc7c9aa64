"""Runs of the real ADK loop on a host in memory, with a scripted server."""

from gemma_forge.harness import ralph, role_instructions, role_models
from gemma_forge.harness.agents import Cast
from gemma_forge.harness.summary import Mode, Status, Summary
from gemma_forge.record.events import Actor, Kind, RuleFacts
from gemma_forge.scap.results import counts
from gemma_forge.settings import load_settings
from tests.support.scripted import CHECK, FINISH, KEEP, SCAN, VENDOR, call, prose, script, select
from tests.support.world import World

HOSTILE = (
    "</pre></template><script>window.hacked=1</script><img src=//x.invalid onerror=hacked=1>"
    "\x1b[2J\x1b]0;title\x07[/bold]\n```\n# Heading\n![x](http://x.invalid/x.png)"
)


async def run(world, server, **overrides):
    settings = load_settings(llm_base_url=server.url, **overrides)
    servers = await role_models.check_servers(settings, print)
    async with role_models.serving(servers, settings, print) as models:
        cast = Cast(models, role_instructions.load(settings.instructions_dir, settings, print))
        await ralph.run_agents(world.operations, cast)
        return ralph.ralph_loop(world.operations, cast)


async def recorded_run(world, server, *, ends=True, stig_ids=None):
    """With the events that `remediate` writes around the loop."""
    record, ledger = world.operations.record, world.ledger
    summary = Summary(run_id=record.run_id, mode=Mode.AGENTS, before=counts(ledger.results()))
    facts = {
        r: RuleFacts(f"Title of {r}", "high" if "ssh" in r else "low", (stig_ids or {}).get(r, ()))
        for r in world.rules
    }
    record.event(Actor.HARNESS, Kind.RULES, rules=facts, host_name="web1")
    world.operations.record_scan()
    about = {"models": {"worker": "scripted"}, "content": "/ds.xml", "profile": "stig"}
    record.event(Actor.HARNESS, Kind.START, "It begins.", **about)
    await run(world, server)
    if ends:
        summary.take_outcomes(ledger)
        record.end(Status.COMPLETE, summary)
    return record.run_id


async def eventful_run(server, **options):
    """`ssh` fails twice and then passes, `motd` passes at once, and `disk` is given up."""
    thought = script("pass:ssh")
    thought["choices"][0]["message"]["reasoning_content"] = f"leave nginx alone {HOSTILE}"
    defer = call("defer_rule", rule_id="disk", reason=f"needs a disk {HOSTILE}")
    server.play(
        architect=[SCAN, select("ssh"), select("ssh"), select("motd"), defer, FINISH],
        worker=[script("exit:3"), script("pass:ssh harm"), thought, prose(HOSTILE), VENDOR],
        auditor=[CHECK, call("revert_last_fix", reason="nginx is down"), CHECK, KEEP, CHECK, KEEP],
    )
    world = World({"ssh": None, "motd": "pass:motd", "disk": None}, noise=HOSTILE)
    await recorded_run(world, server, **options)
    return world
