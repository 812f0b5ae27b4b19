from types import SimpleNamespace

import pytest

from dyssweep.config.models import Recipe
from dyssweep.execution.queues import AffinityQueue, create_packs
from dyssweep.training.spec import ScoringSpec, TrainingSpec, TrialSpec


def create_spec(key="", model="tiny", speaker="ann", recipe=None):
    """Return a spec with no data, which is a zero-shot trial if `recipe` is None."""
    training = None if recipe is None else TrainingSpec(Recipe(**recipe), 0)
    spec = TrialSpec(SimpleNamespace(speaker=speaker), SimpleNamespace(revision=model), "en", ScoringSpec(), training)
    vars(spec)["key"] = key  # fills the cached property, which would hash the data
    return spec


def run_on_one_worker(queue, pack_count):
    """Return the first spec of each of the next packs, which run one after another."""
    specs = []
    for _ in range(pack_count):
        pack = queue.pop()
        queue.mark_ended(pack)
        specs.append(pack[0])
    return specs


def test_worker_finishes_its_speaker_before_it_joins_another_worker():
    queue = AffinityQueue((create_spec(speaker=speaker),) for speaker in "aaabbbc")
    assert queue.pop()[0].split.speaker == "a"
    assert "".join(spec.split.speaker for spec in run_on_one_worker(queue, 6)) == "bbbcaa"


def test_packs_give_each_worker_an_equal_share_of_the_cost():
    specs = [create_spec(speaker=speaker, recipe={}) for speaker in "a" * 12 + "b" * 12]
    packs = create_packs(specs, 16, 4, get_cost=lambda spec: {"a": 3, "b": 1}[spec.split.speaker])
    assert ["".join(spec.split.speaker for spec in pack) for pack in packs] == ["b" * 12, "aaaa", "aaaa", "aaaa"]


def test_worker_changes_model_only_once():
    queue = AffinityQueue((create_spec(model=model, speaker=speaker),) for speaker in "aabb" for model in "XY")
    assert "".join(spec.checkpoint.revision for spec in run_on_one_worker(queue, 8)) == "XXXXYYYY"


@pytest.mark.parametrize(
    ("max_size", "worker_count", "expected"),
    [
        (16, 1, "abc d e f g h i jk"),
        (2, 1, "bc a d e f g h i jk"),
        (16, 6, "bc a d e f g h i j k"),
        (1, 1, "a b c d e f g h i j k"),
    ],
)
def test_packs_hold_only_compatible_trials_and_occupy_every_worker(max_size, worker_count, expected):
    specs = [
        create_spec("a", recipe={}),
        create_spec("b", recipe={"augment": ["tempo"]}),
        create_spec("c", recipe={"train": {"learning_rate": 0.1, "reroll": 1}}),
        create_spec("d", recipe={"adapter": {"rank": 4}}),
        create_spec("e", recipe={"train": {"steps": 7}}),
        create_spec("f", recipe={"train": {"batch_size": 7}}),
        create_spec("g", recipe={"train": {"precision": "fp32"}}),
        create_spec("h", model="base", recipe={}),
        create_spec("i", speaker="bob", recipe={}),
        create_spec("j"),
        create_spec("k"),
    ]
    packs = create_packs(specs, max_size, worker_count)
    assert ["".join(spec.key for spec in pack) for pack in packs] == expected.split()
