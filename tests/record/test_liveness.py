import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

from gemma_forge.record.storage import liveness


def test_a_run_is_alive_only_while_it_holds_its_lock(tmp_path):
    with liveness.held(tmp_path, "run"):
        assert liveness.is_alive(tmp_path, "run")
    assert not liveness.is_alive(tmp_path, "run")


def test_readers_that_ask_at_once_do_not_take_a_crashed_run_for_alive(tmp_path, monkeypatch):
    def lock_and_linger(*arguments, flock=fcntl.flock):
        flock(*arguments)
        time.sleep(0.02)

    monkeypatch.setattr(fcntl, "flock", lock_and_linger)
    (tmp_path / "run.lock").touch()
    with ThreadPoolExecutor(4) as readers:
        assert not any(readers.map(liveness.is_alive, [tmp_path] * 4, ["run"] * 4))
