"""Which files a service needs. tests/vm has fapolicyd judge them."""

from pathlib import Path

from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import files, units


def needed(monkeypatch, command, folder="", cron=""):
    service = dict.fromkeys(programs.PROPERTIES.split(","), "") | {"User": "app", "MainPID": "0"}
    service["ExecStart"] = f"{{ path={command.split()[0]} ; argv[]={command} ; ignore_errors=no }}"
    monkeypatch.setattr(units, "show", lambda *_: [])
    monkeypatch.setattr(files, "text_of", lambda path: cron * (path == "/etc/crontab"))
    found = programs.by_account([service | {"WorkingDirectory": folder}])
    own = {who: {p for p in paths if not programs.is_system(p)} for who, paths in found.items()}
    return {
        who: {str(Path(p).relative_to(Path.cwd())) for p in own[who]} for who in own if own[who]
    }


def make(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#!/bin/sh" * ("bin" in path.parts))
        path.chmod(0o755)
    return Path.cwd()


def test_a_script_needs_the_modules_beside_it_and_no_data(monkeypatch):
    top = make("app/main.py", "app/lib/db.py", "app/lib/fast.so.1", "app/rows.csv", "other/x.py")
    assert needed(monkeypatch, "/usr/bin/env main.py --from rows.csv", f"{top}/app") == {
        "app": {"app/main.py", "app/lib/db.py", "app/lib/fast.so.1"}
    }


def test_a_program_in_a_virtual_environment_needs_its_packages(monkeypatch):
    top = make("env/pyvenv.cfg", "env/bin/gunicorn", "env/lib/site-packages/flask.py")
    assert needed(monkeypatch, f"{top}/env/bin/gunicorn app:main") == {
        "app": {"env/bin/gunicorn", "env/lib/site-packages/flask.py"}
    }


def test_a_cron_job_needs_its_program_and_not_its_log(monkeypatch):
    top = make("jobs/bin/report", "logs/bin/out", "old/bin/job")
    cron = f"MAILTO=x\n# 1 1 * * * a {top}/old/bin/job\n"
    cron += f"*/5 1 * * mon analyst {top}/jobs/bin/report > {top}/logs/bin/out\n"
    assert needed(monkeypatch, "/usr/bin/true", cron=cron) == {"analyst": {"jobs/bin/report"}}
