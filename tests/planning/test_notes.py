"""The notes that say before a launch that its design cannot give a verdict."""

import pytest
from support.builders import write_corpus, write_sweep
from support.plans import plan_sweep, use_fast_io

SINGLE_RUN_NOTE = "A verdict needs 2 runs"


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    """A sweep with one seed, and nine prompts in three folds."""
    directory = tmp_path_factory.mktemp("notes")
    write_corpus(directory / "corpus", recording_count=9)
    return write_sweep(directory, speakers=["ann"])


@pytest.mark.parametrize(
    ("overrides", "expected_notes"),
    [
        ([], [SINGLE_RUN_NOTE, "ann has 3. Set split.cross_validate to test every prompt."]),
        (["seeds=[0, 3]"], ["ann has 3. Set split.cross_validate to test every prompt."]),
        (["seeds=[0, 1]"], []),
        (["split.cross_validate=true"], []),
        (["split.cross_validate=true", "split.development=0.5"], ["ann has 5. Record more prompts."]),
    ],
)
def test_design_without_a_verdict_is_noted_with_its_fix(sweep_file, overrides, expected_notes):
    with use_fast_io():
        notes = plan_sweep(sweep_file, *overrides).manifest.notes
    assert len(notes) == len(expected_notes)
    assert all(expected in note for expected, note in zip(expected_notes, notes, strict=True))


def test_note_on_an_unread_manifest_has_no_directory_name(tmp_path):
    sweep_path = write_sweep(tmp_path, speakers=["ann"], corpus={"path": "corpus"})
    (tmp_path / "corpus/Smith, Jo").mkdir()
    (tmp_path / "corpus/Smith, Jo/june.csv").write_text("audio,text\n")
    with use_fast_io():
        notes = " ".join(plan_sweep(sweep_path).manifest.notes)
    assert "were not read: june.csv. " in notes
    assert "Smith" not in notes
