import json

import pytest

from dyssweep.errors import StorageError
from dyssweep.storage.records import FailureRecord, SweepManifest, load_record


def create_manifest(**fields):
    required_fields = {
        "id": "0",
        "name": "sweep",
        "baseline": "baseline",
        "synthetic": True,
        "settings": {},
        "tracking_uri": None,
        "experiment": "sweep",
        "arms": {},
        "trials": [],
    }
    return SweepManifest.model_validate_json(json.dumps(required_fields | fields))


def test_loading_a_manifest_completes_only_the_trained_recipes():
    stored_arms = {
        "zero-shot": {"model": "m"},
        "baseline": {"model": "m", "adapter": {"rank": 4}, "train": {"steps": 3}},
        "searched": {"model": "m", "adapter": "choice({rank:2}, {rank:4})", "train": {"reroll": 1}},
    }
    arms = create_manifest(arms=stored_arms).arms
    assert arms["zero-shot"] == {"model": "m"}
    assert arms["baseline"] == {
        "model": "m",
        "adapter": {"rank": 4, "method": "lora", "part": "both"},
        "train": {"steps": 3, "reroll": 0},
        "extra_audio": None,
        "warm_start": None,
    }
    assert arms["searched"] == stored_arms["searched"] | {"extra_audio": None, "warm_start": None}


def test_corpus_section_has_a_path_unless_it_is_the_built_in_demo():
    assert create_manifest(manifest="/demo.csv", corpus={"kind": "demo"}).corpus_section == {"kind": "demo"}
    assert create_manifest(manifest="/copy.csv").corpus_section == {"path": "/copy.csv"}


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 2}', "has format 2, .*Upgrade"), ('{"format": 1', r"is damaged \(.*\)\. Delete it\.")],
)
def test_newer_or_damaged_record_is_rejected(tmp_path, content, message):
    path = tmp_path / "failure.json"
    path.write_text(content)
    with pytest.raises(StorageError, match=message):
        load_record(FailureRecord, path, "Delete it.")
