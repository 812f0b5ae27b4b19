"""The caveats about a sweep's data and design that are shown at launch and in the report.

Reports are shared, so a note never contains a directory name.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from dyssweep.analysis.options import DEFAULT_OPTIONS, MIN_RUN_COUNT, compute_min_sample_size
from dyssweep.common.formatting import format_count, format_items
from dyssweep.corpus.loader import Speaker
from dyssweep.corpus.splits import BEYOND_ENROLMENT, Split
from dyssweep.corpus.types import PathRemark
from dyssweep.planning.data import SweepData
from dyssweep.planning.extra_data import MAX_COHORT_RECORDINGS, CohortBuilder, ExtraAudioCorpus
from dyssweep.search.spec import StudySpec
from dyssweep.storage.sweep_store import EXCLUSIONS_FILE

# A prompt is reported as oversized if its number of distinct texts exceeds both of these limits.
_MAX_TEXTS_PER_PROMPT = 4
_MAX_TEXT_FRACTION_PER_PROMPT = 0.1


def collect_notes(data: SweepData, studies: Collection[StudySpec]) -> list[str]:
    """Return the distinct notes on `data` and `studies`. Call it after the trials are built, which loads extra data."""
    speakers = data.corpus.speakers.values()
    notes = [remark.without_directories if isinstance(remark, PathRemark) else remark for remark in data.corpus.remarks]
    notes += _describe_exclusions(speakers, "the corpus")
    notes += _describe_microphone_fallbacks(speakers)
    notes += _describe_unused_recordings(data.splits)
    for extra_corpus in data.extra_data.extra_corpora.values():
        notes += _describe_extra_audio(extra_corpus)
    notes += _describe_cohorts(data.extra_data.cohort_builder)
    notes += _describe_studies(studies)
    if data.split_settings.share_prompts and len(data.enrolments) > 1:
        notes.append(
            "A test prompt is marked 'seen' if the largest enrolment trains on it, though a smaller one may not."
        )
    notes += _describe_oversized_prompts(speakers)
    notes += _describe_short_enrolments(data)
    notes += _describe_single_runs(data)
    notes += _describe_small_test_sets(data)
    if any(recording.utterance.sap_transcript for recording in data.corpus.recordings):
        notes.append("The references omit disfluencies, unless the sap option selects the SAP challenge's scoring.")
    return list(dict.fromkeys(notes))


def _describe_exclusions(speakers: Iterable[Speaker], source: str) -> Iterator[str]:
    reason_counts: Counter[str] = Counter()
    for speaker in speakers:
        reason_counts.update(speaker.count_exclusion_reasons())
    if reason_counts:
        total = format_count(reason_counts.total(), "utterance")
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in reason_counts.most_common())
        yield f"Excluded from {source}: {total} ({reasons}), listed in {EXCLUSIONS_FILE}."


def _describe_microphone_fallbacks(speakers: Iterable[Speaker]) -> Iterator[str]:
    utterance_count = 0
    for speaker in speakers:
        utterance_count += len({exclusion.id for exclusion in speaker.passed_over})
    if utterance_count:
        yield (
            f"For {format_count(utterance_count, 'utterance')} the preferred microphone's file is unusable, "
            "and another microphone's is used."
        )


def _describe_unused_recordings(splits: Iterable[Split]) -> Iterator[str]:
    max_counts_by_reason: dict[str, dict[str, int]] = defaultdict(dict)
    for split in splits:
        for reason, count in split.unused_counts.items():
            if reason != BEYOND_ENROLMENT:
                max_counts = max_counts_by_reason[reason]
                max_counts[split.speaker] = max(count, max_counts.get(split.speaker, 0))
    for reason, max_counts in max_counts_by_reason.items():
        counts = format_items(f"{count:,} for {speaker}" for speaker, count in max_counts.items())
        yield f"Recordings {reason} are not trained on: up to {counts}."


def _describe_extra_audio(extra_corpus: ExtraAudioCorpus) -> Iterator[str]:
    corpus = extra_corpus.corpus
    yield from _describe_exclusions(corpus.speakers.values(), "the extra audio")
    reasons = [recording.untrainable_reason for recording in corpus.recordings if recording.untrainable_reason]
    for reason, count in Counter(reasons).items():
        yield f"Extra audio {reason} is not trained on: {format_count(count, 'recording')}."
    if extra_corpus.max_overlap_count:
        recordings = format_count(extra_corpus.max_overlap_count, "recording")
        yield f"Extra audio that repeats a held-out prompt is not trained on: up to {recordings}."


def _describe_cohorts(builder: CohortBuilder) -> Iterator[str]:
    yield from _describe_exclusions(builder.additional_speakers.values(), "the warm start's other speakers")
    if builder.max_overlap_count:
        recordings = format_count(builder.max_overlap_count, "recording")
        yield f"A warm start excludes other speakers' recordings of held-out prompts: up to {recordings}."
    if builder.is_truncated:
        yield f"A warm start trains on at most {MAX_COHORT_RECORDINGS:,} recordings, divided among the other speakers."


def _describe_studies(studies: Collection[StudySpec]) -> Iterator[str]:
    unscored_speakers = sorted({speaker for study in studies for speaker in study.unscored_speakers})
    if unscored_speakers:
        yield (
            f"The shared search does not score {format_items(unscored_speakers)}, whose development prompts are all "
            "other speakers' test prompts. Its winner is still tested on them."
        )
    if studies:
        yield "A search selects its winner on development prompts, which no arm is tested on."


def _describe_oversized_prompts(speakers: Iterable[Speaker]) -> Iterator[str]:
    descriptions = []
    for speaker in speakers:
        texts = {(recording.prompt, recording.normalized_text) for recording in speaker.recordings}
        largest_count = max(Counter(prompt for prompt, _ in texts).values())
        if largest_count > max(_MAX_TEXTS_PER_PROMPT, _MAX_TEXT_FRACTION_PER_PROMPT * len(texts)):
            descriptions.append(f"{largest_count} of {len(texts)} for {speaker.name}")
    if descriptions:
        yield (
            f"Many near-duplicate texts form one prompt, so the splits are uneven: {format_items(descriptions)}. "
            "If the texts are similar by design, raise corpus.twin_overlap."
        )


def _describe_short_enrolments(data: SweepData) -> Iterator[str]:
    requested_size = max(size or 0 for size in data.enrolments)
    min_sizes: dict[str, int] = {}
    for split in data.splits:
        if len(split.train) < min_sizes.get(split.speaker, requested_size):
            min_sizes[split.speaker] = len(split.train)
    if min_sizes:
        sizes = format_items(f"{speaker} trains on as few as {size}" for speaker, size in sorted(min_sizes.items()))
        yield f"The enrolment is {format_count(requested_size, 'recording')}, but {sizes}."


def _describe_single_runs(data: SweepData) -> Iterator[str]:
    run_counts: Counter[str] = Counter()
    for split in data.splits:
        run_counts[split.speaker] += len(data.get_seeds(split))
    if min(run_counts.values()) < MIN_RUN_COUNT:
        has_folds = all(folds.count > 1 for folds in data.folds.values())
        fix = "Set split.cross_validate, or add seeds" if has_folds else "Add seeds"
        yield (
            f"A verdict needs {MIN_RUN_COUNT} runs of each of two trained arms, and this design has one, so it "
            f"cannot tell a recipe's effect from between-run variance. {fix}."
        )


def _describe_small_test_sets(data: SweepData) -> Iterator[str]:
    """Name the test sets with too few prompts for a verdict. Seen and unseen prompts are analysed separately."""
    prompts_by_test_set: dict[tuple[str, str], set[str]] = defaultdict(set)
    for split in data.splits:
        for recording in split.test:
            prompts_by_test_set[split.speaker, split.seen.get(recording.id, "")].add(recording.prompt)
    min_prompt_count = compute_min_sample_size(DEFAULT_OPTIONS["alpha"])
    counts = {key: len(prompts) for key, prompts in prompts_by_test_set.items() if len(prompts) < min_prompt_count}
    if not counts:
        return
    tested_fold_counts = Counter(split.speaker for split in data.splits)
    fixes = set()
    for speaker, _ in counts:
        folds = data.folds[speaker]
        testable_count = len({recording.prompt for recording in folds.testable_recordings})
        has_untested_prompts = tested_fold_counts[speaker] < folds.count and testable_count >= min_prompt_count
        fixes.add("set split.cross_validate to test every prompt" if has_untested_prompts else "record more prompts")
    descriptions = (f"{speaker} has {count} {part}".rstrip() for (speaker, part), count in counts.items())
    yield (
        f"A verdict needs {min_prompt_count} test prompts, and {format_items(descriptions)}. "
        f"{', and '.join(sorted(fixes, reverse=True)).capitalize()}."
    )
