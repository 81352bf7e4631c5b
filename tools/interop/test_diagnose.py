"""`ringtap diagnose` on unchanged PyTorch. Set SEED to put the faults in other ranks."""

import os
import random

import pytest

from support import run, wait_until
from training import FAULTY_STEP, ranks, training

SEED = os.environ.get("SEED", "0")
pytestmark = pytest.mark.parametrize("size", [2, 4])


@pytest.fixture
def faulty(request, size):
    return random.Random(f"{SEED} {request.node.name}").randrange(size)


@pytest.fixture
def start(ringtap, scratch, tmp_path, size, faulty):
    def start(fault, *flags, **settings):
        return training(
            ringtap, scratch, tmp_path, size, *flags, fault=fault, faulty=faulty, **settings
        )

    return start


def others(size, faulty):
    return [rank for rank in range(size) if rank != faulty]


def check(diagnosis, verdict, faulty, *places):
    """Returns the one culprit."""
    assert (diagnosis["verdict"], diagnosis["certain"]) == (verdict, True), diagnosis
    assert ranks(diagnosis["culprits"]) == [faulty], diagnosis
    (culprit,) = diagnosis["culprits"]
    assert culprit["where"] in places and culprit["ring"] and culprit["since"], diagnosis
    assert f"Rank {faulty} " in diagnosis["conclusion"]
    return culprit


def wait_for_the_announcement(job):
    wait_until("the launcher speaks", lambda: "ringtap: " in job.launcher.stderr())
    assert "ringtap: HUNG for" in job.launcher.stderr()


def test_a_hang_is_blamed_on_its_rank_and_still_is_after_a_kill(start, size, faulty, tmp_path):
    with start("hang") as job:
        wait_for_the_announcement(job)
        live = job.diagnose()
        assert check(live, "hung", faulty, "in load_batch")["state"] == "running"
        assert ranks(live["waiting"]) == others(size, faulty)
        partner = live["processes"][faulty ^ 1]
        assert partner["waits_for"] == [faulty]
        if size == 4:
            pair = sorted([faulty, faulty ^ 1])
            collective = f"all_reduce #{FAULTY_STEP + 1} of group {{{pair[0]},{pair[1]}}}"
            assert live["conclusion"].endswith(f"Rank {faulty} never entered {collective}.")
            assert live["processes"][faulty ^ 2]["waits_for"] == pair
        archive = tmp_path / "evidence.tar.gz"
        run(job.ringtap, "snapshot", job.rings, archive)

        # A rank that only waited dies first. The launcher then ends the rest.
        job.kill(faulty ^ (size - 1))
        assert job.launcher.wait() == 1
        dead = job.diagnose()
        check(dead, "hung", faulty, "in load_batch")
        assert ranks(dead["victims"]) == others(size, faulty)
        check(job.diagnose(archive), "hung", faulty, "in load_batch")
        # Once when it hung, and once when it failed.
        assert job.launcher.stderr().count("ringtap: HUNG for") == 2


def test_a_stopped_rank_is_said_to_be_stopped_even_after_it_is_killed(start, faulty):
    with start("SIGSTOP") as job:
        wait_for_the_announcement(job)
        live = job.diagnose()
        assert check(live, "hung", faulty, "in load_batch")["state"] == "stopped"
        assert "It is stopped" in live["explanation"]

        job.kill(faulty)
        assert job.launcher.wait() == 1
        dead = job.diagnose()
        check(dead, "hung", faulty, "in load_batch")
        assert "It was stopped" in dead["explanation"]


def test_a_rank_that_dies_before_its_first_collective(start, faulty):
    with start("early") as job:
        assert job.launcher.wait() == 1
        diagnosis = job.diagnose()
        assert (diagnosis["verdict"], ranks(diagnosis["culprits"])) == ("failed", [faulty]), (
            diagnosis
        )


def test_a_timeout_is_blamed_on_the_rank_that_was_waited_for(start, faulty):
    with start("timeout") as job:
        assert job.launcher.wait() == 1
        diagnosis = job.diagnose()
        check(diagnosis, "hung", faulty, "in load_batch")
        assert "The wait timed out." in diagnosis["explanation"]


def test_kill_9(start, size, faulty):
    with start("SIGKILL") as job:
        assert job.launcher.wait() == 1
        diagnosis = job.diagnose()
        check(diagnosis, "failed", faulty, "in load_batch")
        assert ranks(diagnosis["victims"]) == others(size, faulty)
        assert f"ringtap: FAILED. Rank {faulty} " in job.launcher.stderr()


def test_an_exception(start, size, faulty):
    with start("exception") as job:
        assert job.launcher.wait() == 1
        diagnosis = job.diagnose()
        # The innermost range is named, and `decode` may have ended just before the exception.
        places = [f"in or just after {name}" for name in ("load_batch", "decode")]
        check(diagnosis, "failed", faulty, *places)
        assert diagnosis["conclusion"].endswith(": ValueError: the batch is corrupt.")
        assert ranks(diagnosis["victims"]) == others(size, faulty)


def test_a_slow_rank_is_found_after_the_job_has_ended(start, size, faulty):
    with start("slow") as job:
        assert job.launcher.wait() == 0
        diagnosis = job.diagnose()
        culprit = check(diagnosis, "slow", faulty, "in load_batch")
        assert culprit["late_by_ns"] > 75e6
        assert faulty ^ 1 in ranks(diagnosis["waiting"])


def test_a_mismatch(start, size, faulty):
    with start("mismatch") as job:

        def once_all_have_entered():
            diagnosis = job.diagnose()
            has_majority = diagnosis["certain"] or size == 2
            return diagnosis if diagnosis["verdict"] == "mismatch" and has_majority else None

        diagnosis = wait_until("the mismatch is seen", once_all_have_entered)
        assert f"ank {faulty} entered broadcast" in diagnosis["conclusion"]
        # Of two ranks that disagree, either may be right.
        assert ranks(diagnosis["culprits"]) == ([faulty] if size > 2 else [0, 1])


def test_an_elastic_restart(start, size, faulty):
    with start("SIGKILL", "--max-restarts=1") as job:
        assert job.launcher.wait() == 0, job.launcher.stderr()
        diagnosis = job.diagnose()
        assert (diagnosis["verdict"], diagnosis["attempt"]) == ("healthy", 1), diagnosis
        assert ranks(diagnosis["processes"]) == list(range(size))
        (earlier,) = diagnosis["earlier_attempts"]
        check(earlier, "failed", faulty, "in load_batch")
        assert job.diagnose(job.rings, "--attempt", 0)["conclusion"] == earlier["conclusion"]


def test_a_healthy_job_with_data_loader_workers(start, size):
    with start("", workers=2) as job:
        assert job.launcher.wait() == 0, job.launcher.stderr()
        diagnosis = job.diagnose()
        assert (diagnosis["verdict"], diagnosis["culprits"]) == ("healthy", []), diagnosis
        parents = [process["child_of_rank"] for process in diagnosis["processes"][size:]]
        assert parents == sorted([*range(size)] * 2)
        assert "ringtap: HUNG" not in job.launcher.stderr()
