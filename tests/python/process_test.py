"""Threads, Ctrl-C, fork and exit. Each case has a process of its own, which a hang cannot outlast."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import shardplan

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time
import shardplan
from specs import mlp

training = shardplan.plan(mlp(batch=256, width=256), devices=4, train=True, loss="mse")

def losses(seed=0, steps=2):
    return training.run(seed=seed, steps=steps).losses

def endless():
    losses(steps=10**9)

def press_soon():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
"""


def run(script, *, prelude=PRELUDE, status=0):
    line = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(
        line, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == status, done.stderr
    return done


# The timer's thread can only press Ctrl-C if the call has let go of the GIL.
@pytest.mark.parametrize("call", ["endless()", "shardplan.plan(huge, devices=4096, train=True, loss='mse')"])
def test_ctrl_c_ends_a_call_and_the_next_one_works(call):
    run(f"""
        huge, before = mlp(layers=5000, batch=4096, width=4096), losses()
        press_soon()
        try:
            {call}
            sys.exit("it was not interrupted")
        except KeyboardInterrupt:
            assert losses() == before
    """)


def test_ctrl_c_is_pythons_again_after_a_call():
    run("losses(); press_soon(); time.sleep(60)", status=-signal.SIGINT)


def test_a_handler_that_raises_nothing_changes_no_result():
    run("""
        heard = []
        signal.signal(signal.SIGINT, lambda *_: heard.append(1))
        steps = 1
        press_soon()
        while not heard:
            steps *= 2
            result = losses(steps=steps)
        assert result == losses(steps=steps)
    """)


def test_threads_get_the_results_that_they_would_alone(tmp_path):
    run(f"""
        from concurrent.futures import ThreadPoolExecutor

        def work(seed):
            path = os.path.join({str(tmp_path)!r}, str(seed))
            shardplan.plan(mlp(), search="random", seed=seed).save(path)
            return str(shardplan.load(path)), losses(seed)

        assert list(ThreadPoolExecutor(8).map(work, range(24))) == list(map(work, range(24)))
    """)


def test_a_child_works_though_the_parent_was_busy_as_it_forked():
    done = run("""
        expected = [losses(seed) for seed in range(12)]
        for _ in range(3):
            threading.Thread(target=endless, daemon=True).start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(losses, range(12), chunksize=1) == expected
            assert pool.apply(shardplan.plan, (mlp(),)).summary == shardplan.plan(mlp()).summary
    """)
    assert "Error" not in done.stderr


def test_exit_while_daemon_threads_are_at_work():
    done = run("""
        def plan_for_ever():
            while True:
                shardplan.plan(mlp())

        for work in (endless, plan_for_ever):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    """)
    assert done.stderr == ""


def test_the_module_exports_one_symbol():
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", "-j", shardplan._core.__file__], text=True
    )
    assert symbols.split() == ["PyInit__core"]
