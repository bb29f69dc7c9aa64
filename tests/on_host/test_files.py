"""A fix's writes are followed and taken back, on trees of the test's own."""

import errno
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from gemma_forge.on_host.store import copies, vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.tracing.coverage import CoverageLevel
from gemma_forge.protocol.conventions import COPY_DAYS
from tests.support.lab import wait_for
from tests.support.trees import OpenChange, picture, shell

ASK_A_SERVICE = "kill -CONT $$"
LONG = "d" * 250


@pytest.fixture
def change(tmp_path):
    for folder in ("etc/sub", "opt/app", "opt/named", "log", "ours"):
        Path(folder).mkdir(parents=True)
    covers = {
        "opt/named": CoverageLevel.ACCESS,
        "log": CoverageLevel.DELETIONS,
        "ours": CoverageLevel.STORE,
    }
    areas = {f"{tmp_path}/{name}": cover for name, cover in covers.items()}
    return OpenChange("store", areas, [f"{tmp_path}/etc"])


def during(change, before, work, after=""):
    """Someone else's `work` falls between two parts of one fix."""
    script = f"{before}\n: > log/began; until [ -e log/done ]; do sleep 0.02; done\n{after}"
    fix = threading.Thread(target=change.fix, args=(script,))
    fix.start()
    wait_for(Path("log/began").exists, 30)
    work() if callable(work) else shell(work)
    Path("log/done").touch()
    fix.join()


def test_a_label_that_the_file_system_shows_and_refuses_to_set_stops_no_restore(
    change, monkeypatch
):
    """As on vfat under SELinux."""

    def refuse(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "listxattr", lambda *_, **__: ["security.selinux"])
    monkeypatch.setattr(os, "getxattr", lambda *_, **__: b"system_u:object_r:dosfs_t:s0")
    monkeypatch.setattr(os, "setxattr", refuse)
    shell("echo old | tee opt/app/grub.cfg opt/app/user.cfg")
    expected = picture("opt")
    change.fix("echo new > opt/app/grub.cfg; rm opt/app/user.cfg")
    assert (change.restore(), picture("opt")) == ([], expected)


def test_a_file_comes_back_without_a_label_that_its_mount_refuses_and_is_named(change, monkeypatch):
    """As on a twin under SELinux, where all files have one label."""

    def refuse(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "listxattr", lambda *_, **__: ["security.selinux"])
    monkeypatch.setattr(os, "getxattr", lambda *_, **__: b"system_u:object_r:etc_t:s0")
    shell("echo old > opt/app/conf")
    change.fix("rm opt/app/conf")
    monkeypatch.setattr(os, "getxattr", lambda *_, **__: b"system_u:object_r:usr_t:s0")
    monkeypatch.setattr(os, "setxattr", refuse)
    assert change.restore() == ["opt/app/conf"]
    assert Path("opt/app/conf").read_text() == "old\n"


def test_content_modes_links_and_absence_come_back(change):
    shell(r"echo odd > etc/odd$' \n\xff'; echo old > etc/sub/conf; ln -s sub/conf etc/link")
    Path("etc/sub/conf").chmod(0o640)
    expected = picture("etc"), picture("opt")
    change.fix(
        "rm -r etc/odd* etc/sub etc/link; ln -s ../opt etc/sub; mkdir -p etc/link/deep;"
        "echo new > etc/new; echo through > etc/sub/link; mkfifo etc/pipe"
    )
    assert change.restore() == []
    assert (picture("etc"), picture("opt")) == expected


@pytest.mark.parametrize(
    "script",
    [
        "cp -p conf was; printf no! | dd of=conf conv=notrunc; touch -r was conf; rm was",
        "sed -i s/yes/no/ conf",
        "exec 3>> conf; sleep 0.1; echo late >&3",
        "(sleep 0.1; echo child) >> conf & wait",
        "exec 3< conf; echo again > /proc/self/fd/3",
        "tee /dev/stdout <<< x >> conf",
        "ln -s ../app/./conf link; echo x > link",
        "exec 3>> conf; mv conf open; echo x >&3; rm open",
        "ln -sfn elsewhere current",
        "rm -r ../app; mkdir ../app; echo anew > ../app/conf",
        "truncate -s 1 conf",
        "install -m 600 /dev/null conf",
        "cp -a conf copy; mv conf conf.bak; mv copy conf; echo x >> conf",
        "tar cf - conf | tar xf - --transform s/conf/new/ --mode 600",
        'setfattr() { python3 -c \'import os; os.setxattr("conf", "user.a", b"1")\'; }; setfattr',
        'python3 -c \'import mmap; f = open("conf", "r+b"); mmap.mmap(f.fileno(), 0)[0] = 33\'',
        "chmod -R go= ..; cd ..; mv app moved; echo x >> moved/conf",
    ],
)
def test_each_way_to_write_is_seen(change, script):
    Path("opt/app/conf").write_text("yes")
    Path("opt/app/current").symlink_to("conf")
    expected = picture("opt")
    change.fix(f"cd opt/app; {script}")
    assert picture("opt") != expected
    assert (change.restore(), change.notices()) == ([], {})
    assert picture("opt") == expected


def test_only_the_fixs_own_paths_count_and_no_other_is_read(change, monkeypatch):
    shell("touch opt/app/{1..50}; echo old > opt/app/conf")
    read, digest = [], files.digest
    monkeypatch.setattr(files, "digest", lambda path: read.append(path) or digest(path))
    during(change, "echo new > opt/app/conf; touch opt/app/1", "echo x | tee opt/app/{2,order}")
    assert change.changed() == ["opt/app/conf"]
    assert change.restore() == []
    assert {os.path.basename(path) for path in read} == {"conf", "1"}
    assert shell("cat opt/app/{conf,2,order}") == "old\nx\nx\n"


def test_their_lines_stay_and_the_fixs_go(change):
    Path("etc/conf").write_text("a=1\nb=1\n")
    during(change, "sed -i s/a=1/a=2/ etc/conf", "echo c=1 >> etc/conf", "echo d=2 >> etc/conf")
    shell("sed -i s/b=1/b=3/ etc/conf")
    assert (change.restore(), change.notices()) == ([], {})
    assert Path("etc/conf").read_text() == "a=1\nb=3\nc=1\n"


def test_a_conflict_is_named_with_the_version_from_before_and_the_rest_goes_back(change):
    Path("etc/conf").write_text("a=1\n\nb=1\n")
    change.fix("sed -i s/=1/=2/ etc/conf")
    shell("sed -i s/b=2/b=3/ etc/conf")
    assert change.restore() == []
    assert Path("etc/conf").read_text() == "a=1\n\nb=3\n"
    [(path, notice)] = change.notices().items()
    assert (path, notice.left) == ("etc/conf", True)
    assert Path(notice.copy).read_text() == "a=1\n\nb=1\n"


def test_a_file_and_a_folder_that_the_fix_made_stay_for_what_others_added(change):
    change.fix("mkdir -p opt/new/{used,lib}; echo fix | tee opt/new/{conf,lib/a.py}")
    shell(
        "cd opt/new; echo mine | tee -a conf used/a; mkdir lib/__pycache__; >lib/__pycache__/a.pyc"
    )
    assert change.restore() == []
    assert shell("grep -r . opt/new | sort; ls opt/new").split() == [
        *("opt/new/conf:mine", "opt/new/used/a:mine", "conf", "used")
    ]


def test_a_rotated_log_loses_the_fixs_mode_and_no_line(change):
    shell("echo monday > opt/app/log; chmod 644 opt/app/log")
    rotate = "cd opt/app; mv log log.1; echo tuesday > log; chmod 640 log"
    during(change, "chmod 600 opt/app/log", rotate)
    assert (change.restore(), change.notices()) == ([], {})
    assert shell("cd opt/app; cat log.1 log; stat -c %a log.1 log").split() == [
        *("monday", "tuesday", "644", "640")
    ]


def test_a_file_that_someone_holds_open_is_never_replaced_or_cut(change):
    with open("opt/app/journal", "w", 1) as held:
        print("first", file=held)
        change.fix("echo fix >> opt/app/journal; chmod 600 opt/app/journal")
        assert change.restore() == []
        assert os.fstat(held.fileno()).st_nlink == 1
    assert shell("cat opt/app/journal; stat -c %a opt/app/journal").split() == [
        "first",
        "fix",
        "644",
    ]
    assert change.notices()["opt/app/journal"].left


def test_a_row_stays_that_was_committed_while_the_fix_had_the_database_open(change):
    def commit(statement):
        with closing(sqlite3.connect("opt/app/orders.db3")) as database, database:
            return database.execute(statement).fetchall()

    commit("CREATE TABLE orders (id)")
    during(change, "exec 3<> opt/app/orders.db3", lambda: commit("INSERT INTO orders VALUES (1)"))
    assert change.restore() == []
    assert commit("SELECT * FROM orders") == [(1,)]
    assert "writing to it too" in change.notices()["opt/app/orders.db3"].reason


def test_a_folder_that_the_fix_moved_comes_back_with_what_the_app_wrote_there(change):
    with open("opt/app/held", "w", 1) as held:
        change.fix("mv opt/app opt/app.bak")
        shell("echo row > opt/app.bak/new")
        assert change.restore() == []
        print("later", file=held)
    assert shell("ls opt; cat opt/app/*").split() == ["app", "named", "later", "row"]


def test_what_others_put_in_a_folder_that_the_fix_built_aside_stays_where_they_put_it(change):
    change.fix("cd opt; mkdir new; touch new/a; mv new spool")
    shell("echo row > opt/spool/theirs")
    assert change.restore() == []
    assert shell("find opt -type f").split() == ["opt/spool/theirs"]
    assert list(change.notices()) == ["opt/spool"]


@pytest.mark.parametrize(
    "script",
    [
        "sed -i.bak s/a=1/a=2/ conf",
        "sed s/a=1/a=2/ conf > new; cp -b new conf; rm new",
        "mv conf old; sed s/a=1/a=2/ old > conf; rm old",
        "rm conf; mv sub moved; printf 'a=2\\nb=1\\n' > conf",
    ],
)
def test_their_line_is_merged_into_a_file_that_the_fix_made_in_the_old_ones_place(change, script):
    Path("etc/conf").write_text("a=1\nb=1\n")
    change.fix(f"cd etc; {script}")
    shell("echo c=1 >> etc/conf")
    assert (change.restore(), change.notices()) == ([], {})
    assert shell("ls etc; cat etc/conf").split() == ["conf", "sub", "a=1", "b=1", "c=1"]


@pytest.mark.parametrize("work", ["echo 2 >> book", "echo 2 > new", "rm sent"])
@pytest.mark.parametrize(
    ("script", "live"),
    [
        ("cp -a app new; rm -r app; ln -s new app", "app"),
        ("mv app app.bak; cp -a app.bak app", "app"),
        ("cp -a app new; mv app app.bak; mv new app", "app"),
        ("cp -a app new; rm -r app", "new"),
    ],
)
def test_data_that_the_fix_moved_by_copying_stays_whole_once_it_is_used(change, script, live, work):
    shell("echo 1 | tee opt/app/{book,sent}")
    change.fix(f"cd opt; {script}; echo fix > conf")
    shell(f"cd opt/{live}; {work}")
    expected = picture(f"opt/{live}/")
    assert change.restore() == []
    assert (picture(f"opt/{live}/"), Path("opt/conf").exists()) == (expected, False)
    assert [path for path, notice in change.notices().items() if notice.left] == [f"opt/{live}"]


def test_a_file_that_the_fix_moved_by_copying_stays_whole_once_it_is_used(change):
    shell("echo 1 > opt/book")
    change.fix("cd opt; cp book app/book; rm book; ln -s app/book book")
    shell("echo 2 >> opt/book")
    assert (change.restore(), Path("opt/book").read_text()) == ([], "1\n2\n")
    assert list(change.notices()) == ["opt/book"]


def test_no_old_write_ahead_log_comes_back_beside_a_newer_database(change):
    connect = "import os, sqlite3; db = sqlite3.connect('opt/app/a.db', isolation_level=None)\n"
    crash = "db.executescript('PRAGMA journal_mode = WAL; CREATE TABLE t (id)'); os._exit(0)"
    subprocess.run([sys.executable, "-c", connect + crash], check=True)
    change.python(f"{connect}db.execute('SELECT * FROM t'); db.close()")
    with closing(sqlite3.connect("opt/app/a.db")) as database, database:
        database.execute("INSERT INTO t VALUES (1)")
    assert change.restore() == []
    with closing(sqlite3.connect("opt/app/a.db")) as database:
        assert database.execute("SELECT * FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize("script", ["sed -i 1d", "rm", "gzip"])
def test_a_fix_cannot_take_a_file_away_from_under_its_writer(change, script):
    with open("opt/app/journal", "w", 1) as held:
        print("first", file=held)
        done = change.run("bash", "-c", f"{script} opt/app/journal")
        assert change.restore() == []
        print("last", file=held)
    assert "another program has it open for writing" in done.stderr
    assert shell("cat opt/app/*").split() == ["first", "last"]


def test_a_text_that_is_open_but_unwritten_since_goes_back_in_place(change):
    Path("etc/conf").write_text("old\n")
    change.fix("sed -i s/old/new/ etc/conf")
    with open("etc/conf", "a") as held:
        assert (change.restore(), change.notices()) == ([], {})
        print("later", file=held)
    assert Path("etc/conf").read_text() == "old\nlater\n"


def test_a_private_folder_that_the_app_made_anew_is_private_again(change):
    shell("echo secret > opt/app/key; chmod 700 opt/app")
    change.fix("rm -r opt/app")
    shell("mkdir opt/app; echo row > opt/app/new")
    assert change.restore() == []
    assert shell("stat -c %a opt/app; cat opt/app/*").split() == ["700", "secret", "row"]


def test_a_sparse_file_comes_back_with_its_holes(change):
    shell("echo start > opt/app/image; truncate -s 50M opt/app/image")
    expected = picture("opt")
    change.fix("rm opt/app/image")
    assert (change.restore(), picture("opt")) == ([], expected)
    assert int(shell("du -smc opt store | tail -n 1 | cut -f1")) <= 2


def test_what_a_service_writes_for_the_fix_goes_back_and_is_named_with_a_copy(change):
    Path("etc/zone").write_text("old\n")
    during(change, ASK_A_SERVICE, "echo service | tee etc/zone opt/app/log", "echo fix >> etc/zone")
    shell("echo admin > etc/later")
    assert change.restore() == []
    assert shell("cat etc/zone etc/later opt/app/log").split() == ["old", "admin", "service"]
    [(path, notice)] = change.notices().items()
    assert (path, notice.left) == ("etc/zone", False)
    assert Path(notice.copy).read_text() == "service\nfix\n"
    assert Path("store/copies").stat().st_mode & 0o777 == 0o700


def test_settings_stay_that_someone_writes_while_a_fix_runs_that_asks_no_service(change):
    during(change, "logger -u /dev/log x 2>&- || true; echo fix > etc/a", "echo admin > etc/b")
    assert (change.restore(), change.notices()) == ([], {})
    assert sorted(os.listdir("etc")) == ["b", "sub"]


def test_all_that_a_restore_removes_or_overwrites_is_copied_and_old_copies_go(change):
    Path("etc/conf").write_text("old")
    change.fix("printf new > etc/conf; printf made > opt/app/made; chmod 4777 opt/app/made")
    change.restore()
    kept = [path for path in Path("store/copies").rglob("*") if path.is_file()]
    assert {(p.name, p.read_text(), p.stat().st_mode & 0o7777) for p in kept} == {
        *(("conf", "new", 0o600), ("made", "made", 0o600))
    }
    [folder] = Path("store/copies").iterdir()
    for days, stays in ((COPY_DAYS - 1, True), (COPY_DAYS + 1, False)):
        os.utime(folder, (time.time() - days * 86400,) * 2)
        copies.remove_old("store/copies")
        assert folder.exists() == stays


def test_named_data_gets_its_mode_back_and_keeps_its_content(change):
    rows = Path("opt/named/rows")
    rows.touch(0o600)
    change.fix("echo new > opt/named/rows; chmod 666 opt/named/rows")
    assert change.restore() == []
    assert (rows.read_text(), rows.stat().st_mode & 0o777) == ("new\n", 0o600)
    assert not Path("store/vault").exists()


def test_a_log_keeps_the_fixs_lines_and_comes_back_if_deleted(change):
    shell("echo old | tee log/{a,b}")
    change.fix("echo fix | tee -a log/{a,own,gone}; rm log/{b,gone}")
    assert change.restore() == []
    assert shell("grep -r . log | sort").split() == [
        "log/a:fix",
        "log/a:old",
        "log/b:old",
        "log/own:fix",
    ]


def test_paths_past_path_max_are_followed_and_hold_nothing_up(change):
    descend = f"cd opt/app; for n in $(seq 20); do mkdir -p {LONG}; cd {LONG}; done"
    shell(f"echo old > etc/conf; {descend}; echo deep | tee old gone")
    change.fix(f"echo new > etc/conf; chmod -R o= opt; {descend}; rm gone; echo x | tee -a old new")
    assert change.restore() == []
    assert shell(f"cat etc/conf; {descend}; grep . *; stat -c %a . old").split() == [
        *("old", "gone:deep", "old:deep", "755", "644")
    ]
    shell("rm -r opt/app store")


def test_a_restore_follows_no_link_that_a_user_has_put_in_its_way(change):
    shell("echo old > opt/app/conf; echo secret > etc/conf")
    change.fix("rm opt/app/conf; echo x > opt/app/new")
    shell("echo x > etc/new; rm -r opt/app; ln -s ../etc opt/app")
    expected = picture("etc")
    assert change.restore() == []
    assert picture("etc") == expected


def test_chattr_does_not_stop_a_restore(change):
    Path("etc/sub/conf").write_text("old")
    if subprocess.run("chattr +i etc && chattr -i etc", shell=True, check=False).returncode:
        pytest.skip("this user or file system cannot make a file immutable")
    change.fix("printf new > etc/sub/conf; touch etc/sub/new; chattr +i etc/sub/* etc/sub")
    assert change.restore() == []
    assert shell("cat etc/sub/*") == "old"
    shutil.rmtree("etc/sub")


def test_what_cannot_be_restored_is_named_and_the_rest_comes_back(change):
    shell("echo a > etc/a; echo b > etc/b; echo c > etc/c")
    lost = change.vault.path(files.digest(os.path.abspath("etc/b")))
    change.fix("echo new | tee etc/[abc]")
    os.rename(lost, "aside")
    assert change.restore() == ["etc/b"]
    assert shell("cat etc/[abc]").split() == ["a", "new", "c"]
    os.rename("aside", lost)
    change.reload()
    assert (change.restore(), shell("cat etc/[abc]").split()) == ([], ["a", "b", "c"])


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("LAST_BYTES", 1 << 60, "no room for a copy"),
        ("LARGEST_COPY", 2, "too large to keep a copy"),
    ],
)
def test_a_write_is_refused_if_no_copy_can_be_kept(change, monkeypatch, limit, value, words):
    Path("opt/app/big").write_text("precious")
    monkeypatch.setattr(vault, limit, value)
    done = change.run("bash", "-c", "echo x > opt/app/big; rm opt/app/big")
    assert (done.status, Path("opt/app/big").read_text()) == (1, "precious")
    assert words in done.stderr


def test_a_fix_cannot_touch_the_way_back(change):
    shell("echo copy > ours/a")
    done = change.run("bash", "-c", "rm -r ours; chmod 777 ours; mv ours x; mv ours/a a; >ours/b")
    assert done.stderr.count(os.strerror(errno.EROFS)) == 5
    assert shell("cat ours/*; stat -c %a ours").split() == ["copy", "755"]


def test_a_process_that_outlives_its_fix_can_write_nothing(change):
    with socket.create_server(("127.0.0.1", 0)) as server:
        late = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}; >log/up; read <&3; >etc/late"
        change.fix(f"setsid bash -c '{late}' & until [ -e log/up ]; do sleep 0.02; done")
        with server.accept()[0] as connection:
            connection.sendall(b"go\n")
            assert connection.recv(1) == b""
    assert not Path("etc/late").exists()


def test_a_journal_that_ends_in_mid_step_is_enough(change):
    Path("etc/conf").write_text("old")
    change.fix("printf new > etc/conf")
    *lines, last = Path("store/journal").read_text().splitlines()
    Path("store/journal").write_text("\n".join([*lines, last[:20]]))
    change.reload()
    assert (change.restore(), Path("etc/conf").read_text()) == ([], "old")
    assert Path(change.notices()["etc/conf"].copy).read_text() == "new"
