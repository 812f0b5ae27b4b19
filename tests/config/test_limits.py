"""The limits on the size of a sweep."""

import json

import pytest

from dyssweep.config import loader
from dyssweep.errors import ConfigError


def create_grid_arm(step_count, batch_size_count):
    steps, batch_sizes = ({"grid": list(range(1, count + 1))} for count in (step_count, batch_size_count))
    return {"train": {"steps": steps, "batch_size": batch_sizes}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": dict.fromkeys("abc", create_grid_arm(100, 50))}, "15000 arms, and the limit is 10000"),
        ({"seeds": list(range(20_001)), "speakers": list("abcdefghij")}, "at least 200010 trials"),
        (
            {"split": {"folds": 10, "cross_validate": True}, "arms": {"baseline": create_grid_arm(100, 70)}},
            r"at least 210000 trials, .*\(1 speaker x 3 seeds x 10 folds x 7,000 recipes\)",
        ),
    ],
)
def test_oversized_sweep_is_rejected_before_any_arm_is_built(tmp_path, monkeypatch, settings, message):
    monkeypatch.delattr(loader, "_build_arm")
    path = tmp_path / "sweep.yaml"
    path.write_text(json.dumps({"corpus": {"kind": "demo"}, **settings}))
    with pytest.raises(ConfigError, match=message):
        loader.load_sweep(path)


def test_search_candidates_count_towards_the_trial_limit(tmp_path):
    arm = {"train": {"steps": {"int": [1, 5000]}}, "search": {"candidates": 1000}}
    path = tmp_path / "sweep.yaml"
    path.write_text(json.dumps({"corpus": {"kind": "demo"}, "seeds": list(range(200)), "arms": {"baseline": arm}}))
    with pytest.raises(ConfigError, match="at least 200200 trials"):
        loader.load_sweep(path)
