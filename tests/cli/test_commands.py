"""The program, as a user runs it."""

import csv
import io
import os
import pty
import subprocess
import sys

import pytest
from support import ROOT, cli, cli_rows, command, files_in, record, write_pipeline

from hflow import testing

pytestmark = pytest.mark.slow

AWKWARD = "=cmd()\x1b[2J, 'x'"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    record(folder / "in" / "sound.mcap", metadata={"task": AWKWARD})
    record(folder / "in" / "frozen.mcap", faults=[testing.Frozen(0.5, 2)])
    (folder / "in" / "junk.mcap").write_text("junk")
    return folder / "ws", cli("run", folder / "in", "-w", folder / "ws")


def test_run_sums_up_on_stdout_and_shows_progress_on_stderr(ran):
    _, done = ran
    assert "3 episodes, 6.0 s: 1 ok, 2 quarantined, 0 pending" in done.stdout
    assert "saved" in done.stdout
    assert [line.split() for line in done.stdout.splitlines()[-2:]] == [
        ["frozen_video", "1", "frozen.mcap"],
        ["not_mcap", "1", "junk.mcap"],
    ]
    assert "checks 3/3" in done.stderr and "\x1b" not in done.stderr
    assert cli("run", "-w", ran[0]).stdout.startswith("Nothing to do.")


def test_a_terminal_gets_a_bar_with_the_time_left(originals, tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    arguments = command("run", originals, "-w", tmp_path / "ws")
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                screen += terminal.read(4096)
    assert all(part in screen.decode() for part in ("━", "3/3", "left"))


def test_sql_keeps_text_as_text_in_each_format(ran):
    query = "SELECT task, reasons, success, 'nan'::DOUBLE AS x FROM episodes WHERE status = 'ok'"
    assert cli_rows(query, ran[0]) == [{"task": AWKWARD, "reasons": [], "success": True, "x": None}]
    table = cli("sql", query, "-w", ran[0]).stdout
    assert "=cmd()\\x1b[2J" in table and "\x1b" not in table
    text = cli("sql", query, "-w", ran[0], "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(text)))[1] == [f"'{AWKWARD}", "[]", "true", ""]
    assert cli("sql", query, "-w", ran[0], "--format", "json", "--as-of", 1).stdout == "[]\n"


def test_show_says_which_code_ran_and_why_it_was_dropped(ran):
    ((episode_id,),) = (
        r.values()
        for r in cli_rows("SELECT episode_id FROM episodes WHERE frozen_span_s > 1", ran[0])
    )
    text = cli("show", episode_id[:6], "-w", ran[0]).stdout
    assert f"Episode {episode_id}: quarantined" in text
    assert "frozen_video: fails frozen_span_s <" in text
    assert "check camera_freezes v2" in text and " s on /camera/front/compressed" in text
    assert "not with the MCAP magic" in cli("show", "junk.mcap", "-w", ran[0]).stdout


def test_curate_sums_up(ran):
    text = cli("curate", "all", "--sql", "SELECT * FROM episodes", "-w", ran[0]).stdout
    assert "Manifest all, version 1: 1 episode" in text
    assert "1 quarantined for frozen_video" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run|nowhere|-w|new", "nowhere: there is no such file or folder"),
        ("run|in|-w|in", "is not a workspace"),
        ("run|in|-w|new|-p|missing.py", "missing.py: there is no such file"),
        ("run|in|-w|new|-p|in/junk.mcap", "line 1: NameError"),
        ("sql|SELECT 1|-w|new", "there is no workspace"),
        ("sql|SELEKT 1|-w|ws", "syntax error"),
        ("sql|SELECT tsak FROM episodes|-w|ws", '"tsak" not found'),
        ("sql|SELECT task::INT FROM episodes|-w|ws", "Could not convert"),
        ("sql|SELECT 1|-w|ws|--as-of|99", "there is no commit 99"),
        ("curate|x|--sql|SELECT task FROM episodes|-w|ws", "must select episode_id"),
        ("curate|../x|--sql|FROM episodes|-w|ws", "cannot name a manifest"),
        ("show|zzz|-w|ws", "no episode has the id or source 'zzz'"),
    ],
)
def test_a_wrong_call_gets_a_short_message(ran, arguments, cause):
    done = cli(*arguments.split("|"), expect=2, cwd=ran[0].parent)
    assert cause in done.stderr and "Traceback" not in done.stderr
    assert len(done.stderr.splitlines()) < 8 and done.stdout == ""
    assert not (ran[0].parent / "new").exists()


CRASHES = """
    @pipeline.check(version=1)
    def fragile(episode):
        secret = 41
        print("chatter")
        raise RuntimeError("no luck")
"""


def test_a_step_that_raises_exits_1_and_leaves_its_traceback(originals, tmp_path):
    file, workspace = write_pipeline(tmp_path / "p.py", CRASHES), tmp_path / "ws"
    done = cli("run", originals, "-w", workspace, "-p", file, expect=1)
    assert "Step fragile failed on 3 episodes" in done.stdout
    assert "chatter" in done.stderr and "chatter" not in done.stdout
    text = cli("show", "a.mcap", "-w", workspace, "--code").stdout
    assert 'p.py", line 9, in fragile' in text and "secret = 41" in text
    assert "fragile      3 episodes  failed last time" in cli("plan", "-w", workspace).stdout


def test_test_lets_a_debugger_in_and_records_nothing(recordings, tmp_path):
    write_pipeline(tmp_path / "pipeline.py", CRASHES)
    before = files_in(tmp_path)
    arguments = "test", recordings / "a.mcap", "--pdb"
    done = cli(*arguments, expect=1, cwd=tmp_path, input="p secret + 1\nc\n")
    assert "(Pdb) 42" in done.stdout and "step fragile failed: RuntimeError: no luck" in done.stdout
    assert files_in(tmp_path) == before


def test_init_starts_a_project_that_works(originals, tmp_path):
    project = tmp_path / "my kitchen"
    cli("init", project)
    text = cli("test", originals / "a.mcap", cwd=project).stdout
    assert 'check reach v1 (topic="/joint_states"): ' in text and "reach_rad=" in text
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=project, check=True)
    started = cli("run", originals / "a.mcap", "-w", "ws", "-j", 0, cwd=project)
    assert "add -p pipeline.py" in started.stderr
    cli("run", "-w", "ws", "-p", "pipeline.py", "--activate", "-j", 0, cwd=project)
    text = cli("show", "a.mcap", "-w", "ws", cwd=project).stdout
    assert text.count("parameters or inputs have changed") == 1
    assert "exists already" in cli("init", project, expect=2).stderr


def quickstart(out, *recordings):
    program = [sys.executable, ROOT / "quickstart" / "run.py", "--out", out, *recordings]
    return subprocess.check_output(program, text=True, stderr=subprocess.STDOUT)


def test_the_quickstart_finds_its_planted_faults_and_draws_a_batch(tmp_path):
    text = quickstart(tmp_path)
    assert "9 ok, 3 quarantined" in text and "Manifest training, version 1: 7 episodes" in text
    lowest = text.partition("\n\n3. ")[0].splitlines()[-1]
    assert "episode_008.mcap  it pauses" in lowest
    assert "(8, 3, 240, 320)" in text and "(8, 10, 6)" in text
    assert len(text.splitlines()) <= 40 and "Warning" not in text


def test_the_quickstart_says_why_recordings_give_no_ranking_and_no_batch(tmp_path):
    own = record(tmp_path / "my own" / "x.mcap", metadata={"success": False}).parent
    text = quickstart(tmp_path, own)
    assert "1 ok, 0 quarantined" in text and "ten episodes of one task" in text
    assert "give no batch as they are: manifest training@1 is empty" in text


def test_a_worker_loads_no_duckdb():
    code = "import sys, hflow.run.worker, hflow.run.executor; sys.exit('duckdb' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_hflow_and_asking_for_help_load_no_heavy_library():
    code = "import sys, hflow.cli; print(*{'av', 'duckdb', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
