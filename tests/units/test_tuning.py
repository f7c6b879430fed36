"""The plan and the advice of `tune`, on given measurements."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchdbg.agent.tuning import plan
from torchdbg.diagnose.findings import Location
from torchdbg.diagnose.tuning import wording
from torchdbg.diagnose.tuning.model import Measurements, Setting, SlowSample, Trial
from torchdbg.diagnose.tuning.verdict import Limit, judge

MIB = 1 << 20


def measured(step, times, trial=None, spread=(0.99, 1, 1.01), **facts):
    """`times` has the seconds of a batch, by workers or by setting. `trial` gives other fields."""
    trials = {}
    for key, seconds in times.items():
        workers, prefetch = key if isinstance(key, tuple) else plan.setting(key, 2)
        memory = (200 + workers * (20 + prefetch)) * MIB
        usual = Trial(0.01, 0, seconds, 0.0001, 0.001, 0, 20, False, memory)
        usual = dataclasses.replace(usual, **trial(workers) if trial else {})
        trials[Setting(workers, prefetch)] = [
            dataclasses.replace(usual, per_batch=seconds * each) for each in spread
        ]
    facts = {"own": Setting(0, 0), "step_cpu": 0, "cores": 8, "length": 10_000} | facts
    return Measurements(step=step, trials=trials, **facts)


def told(measurements):
    verdict = judge(measurements)
    summary = wording.summary(measurements, verdict, Location("/a/train.py", 7), "Rows")
    assert "train.py:7" in summary
    assert len(list(wording.exhibits(measurements, verdict))) == 3
    return verdict, f"{summary}. {wording.advice(measurements, verdict)}"


SCALING = {0: 0.1, 1: 0.1, 2: 0.05, 4: 0.025, 8: 0.0125}


@pytest.mark.parametrize(("step", "workers"), [(0.2, 1), (0.06, 2), (0.03, 4), (0.013, 8)])
def test_the_fewest_workers_that_keep_up(step, workers):
    verdict, text = told(measured(step, SCALING))
    assert (verdict.setting, verdict.limit) == ((workers, 2), Limit.NONE)
    assert f"Use num_workers={workers}, prefetch_factor=2 in place of num_workers=0" in text
    assert "noise" not in text


def test_too_many_workers_and_just_enough():
    _, text = told(measured(0.06, SCALING, own=Setting(8, 2)))
    assert "Use num_workers=2" in text
    assert "within noise, with 132 MiB less memory" in text
    assert "Keep num_workers=2" in told(measured(0.06, SCALING, own=Setting(2, 2)))[1]


def test_prefetch_changes_only_for_a_reason():
    even = {0: 0.1, (2, 1): 0.05, (2, 2): 0.05, (2, 4): 0.05}
    assert judge(measured(0.06, even)).setting == (2, 2)
    assert judge(measured(0.06, even | {(2, 1): 0.09, (2, 2): 0.08})).setting == (2, 4)
    large = measured(0.06, even)
    for setting, trials in large.trials.items():
        trials[:] = [dataclasses.replace(e, memory=setting.prefetch * 900 * MIB) for e in trials]
    assert judge(large).setting == (2, 1)


CASES = {
    Limit.STEP: (measured(3, SCALING, own=Setting(4, 2)), 0, "the step takes 3 s"),
    Limit.CORES: (
        measured(0.01, SCALING | {4: 0.05, 8: 0.051}, lambda _: {"cpu": 0.1}, cores=2),
        2,
        "more than 2 workers will not help",
    ),
    Limit.TRANSFER: (
        measured(0.001, {0: 0.002, 1: 0.02, 2: 0.02}, lambda n: {"receiving": 0.019 * bool(n)}),
        0,
        "19 ms each",
    ),
    Limit.START_UP: (
        measured(0.01, SCALING, lambda n: {"first": 0.1}, length=2, is_persistent=True),
        8,
        "an epoch has only 2 batches",
    ),
    Limit.SLOW_SAMPLE: (
        measured(
            0.001,
            {0: 0.3, 1: 0.29, 2: 0.27, 4: 0.26},
            lambda _: {"batches": 8, "is_whole": True},
            slow_sample=SlowSample(21, 1.9, 0.0001),
        ),
        0,
        "index 21 alone takes 1.9 s",
    ),
    Limit.UNSHARDED: (
        measured(0.02, SCALING, lambda n: {"batches": 50 * max(n, 1), "is_whole": True}),
        1,
        "Rows is not sharded",
    ),
    Limit.SHARED: (measured(0.01, SCALING | {4: 0.05, 8: 0.05}), 2, "cores to spare"),
    Limit.UNTRIED: (measured(0.001, SCALING), 8, "--workers"),
    Limit.NOISE: (
        measured(0.001, {0: 0.1, 1: 0.09, 2: 0.06}, spread=(0.5, 1, 2)),
        0,
        "num_workers=2, prefetch_factor=2 is within noise",
    ),
}


@pytest.mark.parametrize("limit", CASES)
def test_what_holds_it_back(limit):
    measurements, workers, said = CASES[limit]
    verdict, text = told(measurements)
    assert (verdict.limit, verdict.setting.workers) == (limit, workers)
    assert said in text
    assert not verdict.needs_persistence


def test_the_step_and_the_other_ranks_need_cores_too():
    busy = {"trial": lambda _: {"cpu": 0.1}, "step_cpu": 0.06}
    assert judge(measured(0.03, SCALING, cores=8, **busy)).limit is Limit.NONE
    verdict = judge(measured(0.03, SCALING, cores=2, **busy))
    assert (verdict.limit, verdict.setting.workers) == (Limit.CORES, 2)


def test_a_machine_that_others_keep_busy():
    waiting = measured(0.01, SCALING | {4: 0.05, 8: 0.05}, lambda n: {"starved": 0.004 * n})
    assert judge(waiting).limit is Limit.CORES


def test_short_epochs_want_persistent_workers():
    slow_start = {"trial": lambda n: {"first": 3 if n else 0.1}}
    verdict, text = told(measured(0.06, SCALING, length=50, **slow_start))
    assert (verdict.setting.workers, verdict.needs_persistence) == (2, True)
    assert "persistent_workers=True" in text
    assert not judge(measured(0.06, SCALING, **slow_start)).needs_persistence


def test_healthy_look_alikes():
    # Each shard ends with a part of a batch.
    sharded = measured(0.03, SCALING, lambda n: {"batches": 5000 + n, "is_whole": True})
    assert judge(sharded).limit is Limit.NONE
    # One slow sample in a loader that is slow all over.
    slow = measured(0.001, SCALING, slow_sample=SlowSample(3, 0.11, 0.003))
    assert judge(slow).limit is Limit.UNTRIED


def test_a_thin_margin_is_called_noise():
    verdict, text = told(measured(0.05, SCALING, spread=(0.9, 1, 1.2)))
    assert verdict.setting.workers == 2
    assert "margin is within noise" in text


seconds = st.floats(0, 10)
trials = st.builds(
    Trial, *[seconds] * 6, st.integers(1, 50), st.booleans(), st.integers(0, 1 << 40)
)


@given(
    step=seconds,
    tried=st.dictionaries(
        st.builds(plan.setting, st.integers(0, 4), st.integers(1, 4)).map(Setting._make),
        st.lists(trials, min_size=1, max_size=3),
        min_size=1,
        max_size=5,
    ),
    length=st.none() | st.integers(0, 100),
    slow=st.none() | st.builds(SlowSample, st.just(1), seconds, seconds),
)
def test_any_measurements_give_a_setting_that_was_tried(step, tried, length, slow):
    measurements = Measurements(Setting(2, 2), step, step, 2, tried, length, slow_sample=slow)
    verdict, _ = told(measurements)
    assert verdict.setting in tried
    assert verdict.setting.workers < 2 or not measurements.is_unsharded


def explored(seconds, step, own=(0, 0), memory=1 << 60, workers=(), prefetch=()):
    def attempt(setting):
        tried.append(setting)
        return (taken := seconds(setting[0])) and plan.Outcome(taken, 100 + 50 * setting[0])

    tried = []
    kept = plan.explore(attempt, own, plan.Bounds(step, 16, memory), workers, prefetch)
    assert len(set(tried)) == len(tried)
    return sorted({count for count, _ in tried}), kept


def test_the_plan_stops_when_there_is_no_more_to_learn():
    def scaling(count):
        return 1 / max(count, 1)

    counts, kept = explored(scaling, 0.4)
    assert counts == [0, 1, 2, 3, 4]
    assert [each for each in kept if each[0] == 3] == [(3, 1), (3, 2), (3, 4)]
    assert explored(scaling, 0.001)[0] == [0, 1, 2, 3, 4, 6, 8, 12, 16]
    assert explored(lambda count: scaling(min(count, 2)), 0.001, own=(9, 2))[0] == [
        0,
        1,
        2,
        3,
        4,
        9,
    ]
    assert explored(scaling, 0.001, memory=420)[0] == [0, 1, 2, 3, 4, 6]
    assert explored(scaling, 1, workers=[5], prefetch=[3])[1] == [(0, 0), (5, 3)]


def test_the_plan_with_settings_that_fail():
    assert explored(lambda count: None if count else 1, 0.1) == ([0, 1], [(0, 0)])
    counts, kept = explored(lambda count: 0.01 if count else None, 0.1)
    assert (counts, kept[0]) == ([0, 1, 2], (1, 1))
