"""Grouping recordings into prompts, and splitting them without leakage."""

from collections import Counter
from itertools import combinations, product
from pathlib import Path

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from dyssweep import DyssweepError
from dyssweep.audio.source import AudioSource
from dyssweep.common.text import normalize_text
from dyssweep.corpus.config import SplitSettings
from dyssweep.corpus.prompts import OverlapFilter, assign_prompts
from dyssweep.corpus.recordings import Recording
from dyssweep.corpus.splits import InsufficientDataError, SpeakerFolds
from dyssweep.corpus.types import Utterance
from dyssweep.errors import ConfigError

OVERLAP = 0.6


def create_recording(name, text, decoded_hash=None, seconds=1.0, **labels):
    name = str(name)
    utterance = Utterance(name, "ann", text, (), "", labels={key: str(value) for key, value in labels.items()})
    return Recording(utterance, AudioSource(Path()), normalize_text(text), seconds, name, name, decoded_hash or name)


def create_splits(recordings, **settings):
    recordings = assign_prompts(recordings, OVERLAP, "en")
    folds = SpeakerFolds("ann", recordings, SplitSettings(**settings).resolve_defaults(recordings))
    return [folds.create_split(fold) for fold in range(folds.count)]


def create_splits_or_reject(recordings, **settings):
    """Return the splits, or discard the Hypothesis example if the corpus cannot be split with `settings`."""
    try:
        return create_splits(recordings, **settings)
    except DyssweepError:
        reject()


def get_ids(recordings):
    return {recording.id for recording in recordings}


def count_prompts(recordings):
    return len({recording.prompt for recording in recordings})


def is_overlapping(first, second):
    """A brute-force reference implementation of the relation whose connected components are prompts."""
    shorter, longer = sorted((first.normalized_text.split(), second.normalized_text.split()), key=len)
    if first.decoded_hash == second.decoded_hash or shorter == longer:
        return True
    if len(shorter) == 1:
        return False
    shared_count = len(set(shorter) & set(longer))
    set_sizes = (len(set(shorter)), len(set(longer)))
    has_high_dice = 10 * 2 * shared_count > 6 * sum(set_sizes)
    is_near_subset = min(set_sizes) >= 7 and min(set_sizes) - shared_count <= 1
    is_substring = len(shorter) >= 3 and any(
        longer[start : start + len(shorter)] == shorter for start in range(len(longer))
    )
    return has_high_dice or is_near_subset or is_substring


def find_overlap_groups(recordings):
    """Return the ids in each recording's connected component of `is_overlapping`, by its id."""
    groups = {recording.id: {recording.id} for recording in recordings}
    for first, second in combinations(recordings, 2):
        if is_overlapping(first, second):
            merged_group = groups[first.id] | groups[second.id]
            groups |= dict.fromkeys(merged_group, merged_group)
    return groups


@st.composite
def generate_corpus(draw):
    """Generate repeated, edited and truncated texts, utterances with two microphones, and duplicated audio."""
    rng = draw(st.randoms(use_true_random=True))
    vocabulary = ["".join(letters) for letters in product("bdfgk", "aeiou", "lmn")]
    texts = [rng.sample(vocabulary, rng.choice([1, 1, 2, 3, 5, 9])) for _ in range(rng.randint(12, 30))]
    for words in rng.sample(texts, 6):
        truncated_words = words[: rng.randint(1, len(words))]
        edited_words = [*words[:-1], rng.choice(vocabulary)]
        texts += [words, truncated_words, edited_words]

    recordings = []
    for index, words in enumerate(texts):
        labels = {"take": index, "session": rng.randint(1, 3), "split": rng.choice(["train"] * 3 + ["test"])}
        for microphone in range(rng.choice([1, 1, 2])):
            decoded_hash = None
            if recordings and rng.random() < 0.05:
                decoded_hash = rng.choice(recordings).decoded_hash
            name = f"{index}-{microphone}"
            recordings.append(create_recording(name, " ".join(words), decoded_hash, microphone=microphone, **labels))

    # Five connected sentences can be a template, which `is_overlapping` does not model and `test_prompts` covers.
    sentences = [create_recording(text, text) for text in sorted({" ".join(words) for words in texts})]
    if max(map(len, find_overlap_groups(sentences).values())) >= 5:
        reject()
    return recordings


SPLIT_SETTINGS = st.fixed_dictionaries(
    {"by": st.sampled_from(["prompt", "prompt", "session", "split", "microphone"])},
    optional={"development": st.sampled_from([0.1, 0.3]), "enrolment": st.integers(1, 4)},
)


@given(generate_corpus())
def test_prompts_are_the_transitive_closure_of_overlap(recordings):
    expected_groups = find_overlap_groups(recordings)
    recordings = assign_prompts(recordings, OVERLAP, "en")
    for recording in recordings:
        actual_group = get_ids(other for other in recordings if other.prompt == recording.prompt)
        assert actual_group == expected_groups[recording.id]


@pytest.mark.parametrize(
    ("first_text", "second_text", "is_one_prompt"),
    [
        ("The kettle is on the stove.", "The kettle is on the table", True),
        ("She left the gate open when she went to the shops.", "She left the gate", True),
        ("I have 2 cats", "i have two cats!", True),
        ("Good night", "goodnight", True),
        (
            "She left her gate open on Monday",
            "I know that she left the gate open on Monday and all the sheep got out at once",
            True,
        ),
        ("The kettle is on.", "The door is shut.", False),
        ("bat", "bad", False),
        ("up", "up there", False),
        ("go left", "go right", False),
    ],
)
def test_near_duplicate_texts_form_one_prompt(first_text, second_text, is_one_prompt):
    first, second = assign_prompts([create_recording(1, first_text), create_recording(2, second_text)], OVERLAP, "en")
    assert (first.prompt == second.prompt) == is_one_prompt


@given(generate_corpus())
def test_overlap_filter_removes_exactly_the_recordings_that_overlap_the_held_out_set(recordings):
    candidates = recordings[::2]
    held_out = recordings[1::4]
    expected = tuple(
        candidate for candidate in candidates if not any(is_overlapping(candidate, other) for other in held_out)
    )
    assert OverlapFilter(candidates, OVERLAP, "en").exclude_overlapping(held_out) == expected


@given(generate_corpus(), SPLIT_SETTINGS)
def test_no_recordings_overlap_across_sets(recordings, settings):
    splits = create_splits_or_reject(recordings, **settings)
    for split in splits:
        assert split.train
        assert split.test
        for first_set, second_set in combinations((split.train, split.test, split.development), 2):
            assert not any(is_overlapping(first, second) for first, second in product(first_set, second_set))
        used_count = len(split.train + split.test + split.development)
        assert used_count + sum(split.unused_counts.values()) == len(recordings)
        assert split.development == splits[0].development


@given(generate_corpus(), st.sampled_from(["recording", "session", "split", "microphone"]), st.sampled_from([0, 0.2]))
def test_shared_prompts_keep_utterances_disjoint_and_are_labelled_seen(recordings, by, development):
    for split in create_splits_or_reject(recordings, by=by, share_prompts=True, development=development):
        for trained, scored in product(split.train, split.test + split.development):
            assert trained.decoded_hash != scored.decoded_hash
            assert trained.get_label("take") != scored.get_label("take")
        for tested in split.test:
            if any(is_overlapping(tested, trained) for trained in split.train):
                assert split.seen[tested.id] == "seen"
            elif not any(is_overlapping(tested, other) for other in recordings if other.id != tested.id):
                assert split.seen[tested.id] == "unseen"


@given(generate_corpus(), st.integers(2, 5), st.sampled_from(["prompt", "recording", "session"]), st.randoms())
def test_folds_partition_the_recordings_regardless_of_input_order(recordings, fold_count, by, rng):
    splits = create_splits_or_reject(recordings, by=by, folds=fold_count)
    assert sorted(recording.id for split in splits for recording in split.test) == sorted(get_ids(recordings))
    assert create_splits(rng.sample(recordings, len(recordings)), by=by, folds=fold_count) == splits
    if by == "prompt":
        prompt_counts = [count_prompts(split.test) for split in splits]
        assert max(prompt_counts) - min(prompt_counts) <= 1


def test_folds_are_stratified_by_text_type_and_by_prompt():
    texts = [*"abcdef", "g h", "i j", "k l"]
    recordings = [create_recording(f"{text}{repetition}", text) for text, repetition in product(texts, range(3))]
    prompt_splits = create_splits(recordings, folds=3)
    recording_splits = create_splits(recordings, folds=3, by="recording")
    assert len(prompt_splits) == len(recording_splits) == 3
    for split in prompt_splits:
        assert Counter(recording.is_sentence for recording in split.test) == {False: 6, True: 3}
    for split in recording_splits:
        assert sorted(recording.text for recording in split.test) == texts


@given(generate_corpus(), st.integers(1, 6))
def test_enrolments_are_nested_and_share_the_test_set(recordings, size):
    small = create_splits_or_reject(recordings, folds=3, enrolment=size)[0]
    large = create_splits(recordings, folds=3, enrolment=size + 3)[0]
    unlimited = create_splits(recordings, folds=3)[0]
    assert len(small.train) == min(size, len(unlimited.train))
    assert get_ids(small.train) <= get_ids(large.train) <= get_ids(unlimited.train)
    assert small.test == unlimited.test
    assert count_prompts(small.train) == min(size, count_prompts(unlimited.train))


def test_split_by_block_tests_on_b2_by_default():
    recordings = [
        create_recording(f"{block}{word}", word, block=block) for block, word in product(("B1", "B2", "B3"), "ab")
    ]
    recordings += [create_recording("B1x", "x", block="B1"), create_recording("B2y", "y", block="B2")]
    [split] = create_splits(recordings, by="block")
    assert {recording.get_label("block") for recording in split.train} == {"B1", "B3"}
    assert split.seen == {"B2a": "seen", "B2b": "seen", "B2y": "unseen"}
    assert len(create_splits(recordings, by="block", cross_validate=True)) == 3
    assert get_ids(create_splits(recordings, by="block", share_prompts=False)[0].train) == {"B1x"}


def test_development_recordings_have_the_same_seen_label_in_every_fold():
    repeated_texts = {"a", "b", "c"}
    recordings = [create_recording(f"{text}{index}", text) for text, index in product(sorted(repeated_texts), range(4))]
    recordings += [create_recording(f"{text}0", text) for text in "def"]
    for split in create_splits(recordings, by="recording", folds=3, development=0.4, enrolment=2):
        assert {recording.text in repeated_texts for recording in split.development} == {True, False}
        for recording in split.development:
            assert split.seen[recording.id] == ("seen" if recording.text in repeated_texts else "unseen")


def test_column_values_that_name_sets_are_not_rotated_as_folds():
    recordings = [create_recording(1, "a", part="training"), create_recording(2, "b", part="testing")]
    with pytest.raises(ConfigError, match=r"split.test: .*testing, training"):
        create_splits(recordings, by="part")


def test_column_values_select_predefined_sets_case_insensitively():
    value_by_text = {"a": "Train", "b": "train", "c": "TEST", "d": "dev", "e": "rejected", "f": ""}
    recordings = [create_recording(text, text, part=value) for text, value in value_by_text.items()]

    [split] = create_splits(recordings, by="Part")
    assert (get_ids(split.train), get_ids(split.test), get_ids(split.development)) == ({"a", "b"}, {"c"}, {"d"})
    assert split.unused_counts == {"with another part": 1, "with no part": 1}

    [split] = create_splits(recordings, by="part", test=["dev"], train=["train", "rejected"])
    assert (get_ids(split.train), get_ids(split.test), split.development) == ({"a", "b", "e"}, {"d"}, ())


def test_column_values_become_folds_in_natural_order():
    recordings = [create_recording(day, text, day=day) for day, text in ((10, "a"), (2, "b"), (1, "c"))]
    assert [get_ids(split.test) for split in create_splits(recordings, by="day")] == [{"1"}, {"2"}, {"10"}]


def test_recording_over_the_window_is_tested_but_never_trained_on():
    recordings = [create_recording("long", "a", seconds=31), *(create_recording(text, text) for text in "bcd")]
    splits = create_splits(recordings, folds=2)
    assert sum("long" in get_ids(split.test) for split in splits) == 1
    assert not any("long" in get_ids(split.train) for split in splits)
    assert [split.unused_counts for split in splits if split.unused_counts] == [{"over 30 s": 1}]


def test_removing_training_recordings_preserves_the_digests():
    split = create_splits([create_recording(text, text) for text in "abcd"], folds=2)[0]
    stripped_split = split.without_training_recordings()
    assert stripped_split.train == ()
    assert stripped_split.digests == split.digests


@pytest.mark.parametrize(
    ("settings", "error_type", "message"),
    [
        ({"folds": 4}, InsufficientDataError, r"has 3 prompts \(4 texts, with near-duplicates merged\), and 4 folds"),
        ({"by": "session"}, InsufficientDataError, "has 1 session"),
        ({"by": "sesion"}, ConfigError, "Did you mean 'session'"),
        ({"by": "session", "test": ["2"]}, ConfigError, "no recording has the session '2'"),
        ({"by": "split"}, ConfigError, "split.test: .*eval, train"),
        ({"by": "split", "test": ["eval"], "folds": 2}, ConfigError, "no folds"),
    ],
)
def test_infeasible_settings_are_rejected(settings, error_type, message):
    split_by_text = {"a b c d": "train", "a b c e": "train", "f": "train", "g": "eval"}
    recordings = [create_recording(text, text, session=1, split=split) for text, split in split_by_text.items()]
    with pytest.raises(error_type, match=message):
        create_splits(recordings, **settings)


@pytest.mark.parametrize(
    ("texts", "settings", "has_merged_texts", "has_held_out_prompts"),
    [
        (("a b c d", "a b c e"), {"folds": 2}, True, False),
        (("a", "a"), {"by": "session"}, False, True),
        (("a", "b"), {"folds": 3}, False, False),
    ],
)
def test_insufficient_data_error_identifies_its_cause(texts, settings, has_merged_texts, has_held_out_prompts):
    recordings = [create_recording(session, text, session=session) for session, text in enumerate(texts)]
    with pytest.raises(InsufficientDataError) as error_info:
        create_splits(recordings, **settings)
    assert error_info.value.has_merged_texts == has_merged_texts
    assert error_info.value.has_held_out_prompts == has_held_out_prompts
