"""A run of any length. Each rule gets harmful scripts, and at last a sound one."""

from tests.support import sound_agents
from tests.support.scripted import FINISH, script, select
from tests.support.world import World


def long_run(server, rules, attempts, **options):
    names = [f"rule{number:04}" for number in range(rules)]
    world = World(dict.fromkeys(names), noise="some output " * 50, **options)

    def architect(_):
        done = len(world.worklist.changes) // attempts
        return select(names[done]) if done < rules else FINISH

    def worker(_):
        done, attempt = divmod(len(world.worklist.changes), attempts)
        return script(f"pass:{names[done]} try{attempt} {'harm' * (attempt < attempts - 1)}")

    sound_agents.play(server, {})
    server.replies |= {"architect": [architect], "worker": [worker]}
    return world
