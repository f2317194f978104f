"""Real processes that are killed, interrupted, short of disk or in each other's way.

HF_DIVERSITY_KILLS=20 pytest tests/test_faults.py is the long form.
"""

import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import pytest
import torch
from test_training import EXTRAS, TINY, Killed, flags, recipe, sweep, weights
from test_variants_llm import good, server  # noqa: F401

from hf_diversity import InputError, make_variants
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.data.tables import read_rows, write_rows
from hf_diversity.training import checkpoints

NUM_KILLS = int(os.environ.get("HF_DIVERSITY_KILLS", 1))
LONG = TINY | EXTRAS | {"dropout": 0.1, "max_steps": 90 + 30 * NUM_KILLS}
SAVE_OFTEN = ["--save_steps", 2, "--use_cpu", "--disable_tqdm"]  # so that most moments fall within a save


@contextlib.contextmanager
def started(*arguments):
    """In a process group of its own, as a terminal would start it. Rounding depends on the number of threads."""
    command = [sys.executable, "-m", "hf_diversity", *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite in the background ignores it, and so would this
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, env=environment) as job:
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def finish(*arguments):
    with started(*arguments) as job:
        assert job.wait(300) == 0, job.stderr.read()


def progress(folder):
    return sum(LONG["max_steps"] if run.has_ended else checkpoints.last_step(run) for run in find_runs(folder))


def wait_until(condition, job):
    while not condition():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)


def assert_identical(first, second):
    assert find_runs(first)
    for one, other in zip(find_runs(first), find_runs(second), strict=True):
        torch.testing.assert_close(weights(one), weights(other), atol=0, rtol=0)
        assert (one.status, one.scores) == ("finished", other.scores)


@pytest.mark.parametrize("command", [["pretrain"], ["sweep", "--seed", 0, 1, "--num_workers", 2]], ids=lambda c: c[0])
def test_killed_at_random_and_then_interrupted(tmp_path, command):
    folder, moments = tmp_path / "broken", random.Random(0)
    arguments = [*command, *flags(LONG), *SAVE_OFTEN, "--output_dir"]
    for number in [signal.SIGKILL] * NUM_KILLS + [signal.SIGINT]:
        before = progress(folder)
        with started(*arguments, folder) as job:
            wait_until(lambda before=before: progress(folder) > before, job)
            time.sleep(moments.uniform(0, 0.05))
            saved = progress(folder)
            (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)  # a kill leaves the workers behind
            assert job.wait(60) == (130 if number == signal.SIGINT else -signal.SIGKILL)
            if number == signal.SIGINT:
                assert "Traceback" not in job.stderr.read()
        assert progress(folder) >= saved
    finish(*arguments, folder)
    finish(*arguments, tmp_path / "unbroken")
    assert_identical(folder, tmp_path / "unbroken")


def test_a_variants_job_killed_at_random_pays_only_for_the_requests_under_way(tmp_path, server):  # noqa: F811
    counts, moments = range(20, 60 + 40 * NUM_KILLS), random.Random(0)
    rows = [
        {"question": f"Ida has {n} hens and buys 9. How many?", "answer": f"{n} + 9 = {n + 9}\n#### {n + 9}"}
        for n in counts
    ]
    write_rows(source := tmp_path / "in.jsonl", rows)
    unbroken = make_variants(source, tmp_path / "unbroken.jsonl", base_url=server.url)
    server.requests.clear()
    server.respond = lambda request: (time.sleep(0.01), good(request))[1]
    arguments = ["variants", source, "--output", tmp_path / "out.jsonl", "--base_url", server.url, "--concurrency", 2]
    for _ in range(NUM_KILLS):
        goal = len(server.requests) + moments.randint(1, 15)
        with started(*arguments) as job:
            wait_until(lambda goal=goal: len(server.requests) >= goal, job)
            time.sleep(moments.uniform(0, 0.02))
        assert not (tmp_path / "out.jsonl").exists()
    finish(*arguments)
    assert read_rows(tmp_path / "out.jsonl") == unbroken.rows
    assert len(server.requests) <= len(counts) + 2 * NUM_KILLS


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "sizes.json"])
def test_a_cut_off_checkpoint_gives_way_to_the_one_before(tmp_path, name):
    options, run = TINY | EXTRAS, Run(tmp_path / "broken")
    with mock.patch.object(checkpoints, "finish", side_effect=Killed), pytest.raises(Killed):
        recipe(run.path, {"save_steps": 4}, **options)
    assert checkpoints.last_step(run) == 8
    os.truncate(run.path / "checkpoint-8" / name, 40)
    assert checkpoints.last_step(run) == 4
    assert_identical(recipe(run.path, {"save_steps": 4}, **options).path, recipe(tmp_path / "whole", **options).path)


def test_damage_that_keeps_a_files_size_is_noticed(tmp_path):
    options, run = TINY | EXTRAS, Run(tmp_path / "broken")
    with mock.patch.object(checkpoints, "finish", side_effect=Killed), pytest.raises(Killed):
        recipe(run.path, {"save_steps": 4}, **options)
    path = run.path / "checkpoint-8" / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    assert checkpoints.last_step(run) == 4
    assert_identical(recipe(run.path, **options).path, recipe(tmp_path / "whole", **options).path)


@pytest.mark.parametrize("has_finished", [True, False])
def test_a_torn_last_line_of_the_scores_is_redone(tmp_path, has_finished):
    options, run = TINY | EXTRAS | {"num_evals": 12}, Run(tmp_path / "torn")
    with (
        mock.patch.object(checkpoints, "finish", side_effect=checkpoints.finish if has_finished else Killed),
        contextlib.suppress(Killed),
    ):
        recipe(run.path, {"save_steps": 4}, **options)
    *lines, last = (run.path / "scores.jsonl").read_text().splitlines(keepends=True)[: None if has_finished else 6]
    (run.path / "scores.jsonl").write_text("".join(lines) + last[:50])
    assert len(run.scores) == len(lines)
    assert_identical(recipe(run.path, **options).path, recipe(tmp_path / "whole", **options).path)


@pytest.mark.parametrize("train", [recipe, sweep])
def test_too_little_memory_is_a_message_that_names_the_options(tmp_path, train):
    with (
        mock.patch("hf_diversity.training.stack.Stack.gradients", side_effect=lambda *_: torch.empty(2**58)),
        pytest.raises(InputError, match="more memory than there is; lower one of batch_size=8, num_facts=8"),
    ):
        train(tmp_path, **TINY)


@pytest.mark.parametrize("room", [200, 20_000, 100_000])  # for no record, for no weights, for no optimiser
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, room):
    sweep(tmp_path / "unbroken", **TINY)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="if the disk is full"):
            sweep(tmp_path / "broken", {"save_steps": 5}, **TINY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.rglob("*.partial"))
    assert not any(run.has_ended for run in find_runs(tmp_path / "broken"))
    sweep(tmp_path / "broken", {"save_steps": 5}, **TINY)
    assert_identical(tmp_path / "broken", tmp_path / "unbroken")


def test_two_sweeps_share_one_folder(tmp_path):
    arguments = ["sweep", *flags(TINY), "--seed", *range(6), *SAVE_OFTEN, "--output_dir"]
    with started(*arguments, tmp_path / "shared") as first, started(*arguments, tmp_path / "shared") as second:
        assert (first.wait(300), second.wait(300)) == (0, 0), first.stderr.read() + second.stderr.read()
    finish(*arguments, tmp_path / "alone")
    assert_identical(tmp_path / "shared", tmp_path / "alone")


def test_a_sweep_waits_for_a_run_that_is_taken_and_trains_it_if_it_is_dropped(tmp_path, capsys):
    run, taken, seen = Run(tmp_path / "structure=MC4Pos4,div=0.5,seed=0"), threading.Event(), []

    def hold():
        with run.locked():
            taken.set()
            while "Waiting" not in capsys.readouterr().err:
                time.sleep(0.01)
            seen.append(run.status)

    threading.Thread(target=hold, daemon=True).start()
    taken.wait()
    assert sweep(tmp_path, **TINY) == [run]
    assert (seen, run.status) == ([None], "finished")
