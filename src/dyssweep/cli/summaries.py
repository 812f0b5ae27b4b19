"""The output of `launch --dry-run` and `status`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from dyssweep.common.formatting import format_count, format_hours
from dyssweep.report.tables.layout import align_columns, format_paragraphs
from dyssweep.storage.records import Candidate, ClusterJobRecord, ClusterTarget, StudyRecord, TrialRecord
from dyssweep.storage.sweep_store import SweepStore
from dyssweep.storage.trial_store import TrialStatus

if TYPE_CHECKING:
    from dyssweep.cluster.client.job import JobStatus
    from dyssweep.corpus.recordings import Recording
    from dyssweep.corpus.splits import Split
    from dyssweep.planning.cost import CostEstimate
    from dyssweep.planning.planner import Plan
    from dyssweep.planning.resume import ResumeState
    from dyssweep.training.spec import TrialSpec

_PROBLEM_STATUSES: tuple[TrialStatus, ...] = ("failed", "damaged")


def format_plan(plan: "Plan") -> str:
    """Return the splits, trials, studies, notes and estimated cost of `plan`, and how many trials have a result."""
    resume_state = plan.load_resume_state()
    manifest = resume_state.manifest
    statuses = [plan.store.get_trial_status(trial.key) for trial in manifest.trials]

    dependency_lines = [_format_study(study, resume_state.candidates[study.key]) for study in manifest.searches]
    reusing_count = len(resume_state.pending.reusing_keys)
    if reusing_count:
        dependency_lines.append(
            f"Reusing another trial's adapter or transcripts: {format_count(reusing_count, 'trial')}."
        )
    warm_start_keys = {spec.warm_start.key for spec in plan.trials.values() if spec.warm_start}
    if warm_start_keys:
        warm_start_statuses = [plan.store.get_trial_status(key) for key in warm_start_keys]
        dependency_lines.append(f"Warm starts: {_format_status_counts(warm_start_statuses)}.")

    target = f"on {plan.target}" if isinstance(plan.target, ClusterTarget) else plan.target
    sections = [
        _format_split_table(plan),
        _format_trial_table(manifest.trials, statuses),
        "\n".join(dependency_lines),
        format_paragraphs(plan.manifest.notes),
        _format_costs(plan, resume_state),
        f"{manifest.name} in {plan.store.path}: {_format_status_counts(statuses)}, {target}.",
    ]
    return "\n\n".join(section for section in sections if section)


def format_status(store: SweepStore) -> str:
    """Return the counts of the trials and candidates in `store`, and the error of each one that failed."""
    manifest = store.load_manifest()
    statuses = [store.get_trial_status(trial.key) for trial in manifest.trials]
    failure_lines = [
        f"{trial} failed: {store.load_failure(trial.key).message}"
        for trial, status in zip(manifest.trials, statuses, strict=True)
        if status == "failed"
    ]
    failure_lines += [
        f"{trial} is damaged: {store.find_damage(trial.key)}. The next launch reruns it."
        for trial, status in zip(manifest.trials, statuses, strict=True)
        if status == "damaged"
    ]
    study_lines = []
    for study in manifest.searches:
        candidates = store.load_candidates(study)
        study_lines.append(_format_study(study, candidates))
        for candidate in candidates:
            if candidate.problem:
                failure_lines.append(f"{study}, candidate {candidate.number} failed: {candidate.problem}")
    headline = f"{manifest.name} in {store.path}: {_format_status_counts(statuses)}.{_format_launch_state(store)}"
    return "\n".join([headline, *study_lines, *failure_lines])


def format_cluster_status(store: SweepStore, job_record: ClusterJobRecord) -> str:
    """Query the cluster for the job in `job_record`, and return its progress on the sweep in `store`."""
    from dyssweep.cluster.client.control import fetch_job_status
    from dyssweep.cluster.client.rest import ClusterUnavailableError

    try:
        status = fetch_job_status(store, job_record)
    except ClusterUnavailableError as error:
        return f"{error.summary} Any results that it still holds are not counted."
    state = status.state
    lines = [f"On {job_record.cluster}: {_format_job_progress(store, status)}."]
    if state.is_loaded and status.is_running:
        if state.wait_reason:
            lines.append(f"{state.wait_reason}.")
        trials_by_key = store.load_manifest().group_trials_by_key()
        for key, (stage, _) in state.running_trials.items():
            if key in trials_by_key:
                lines.append(f"{trials_by_key[key][0]}: {stage}")
    if state.usage.cpu_hours:
        lines.append(f"It has used {state.usage}.")
    unfetched_count = state.ended_count - job_record.fetched_result_count
    if unfetched_count > 0:
        lines.append(f"'dyssweep pull' fetches {format_count(unfetched_count, 'more result')}.")
    if not (status.is_running or state.is_complete):
        lines.append("Launch again to run the remaining trials.")
    return "\n".join(lines)


def _format_costs(plan: "Plan", resume_state: "ResumeState") -> str:
    """Return the GPU-hours of the pending work, and also its CPU-hours if it would run without a GPU."""
    from dyssweep.planning.cost import estimate_costs

    if not resume_state.pending:
        return ""
    gpus = plan.resource_request.settings.gpus if isinstance(plan.target, ClusterTarget) else plan.target.gpus
    lines = []
    if gpus == 0:
        lines += _format_estimates(estimate_costs(plan, resume_state, "cpu"), "CPU", "core")
    lines += _format_estimates(estimate_costs(plan, resume_state, "cuda"), "GPU", "GPU")
    if resume_state.pending.studies:
        lines.append("Searches are counted without pruning.")
    if isinstance(plan.target, ClusterTarget):
        lines.append("Nodes are also billed while they start and while they are idle, which is not counted.")
    return "\n".join(lines)


def _format_estimates(estimates: Sequence["CostEstimate"], device: str, unit: str) -> list[str]:
    total_hours = sum(estimate.hours for estimate in estimates)
    lines = [f"Estimated cost on {device}s: {format_hours(total_hours)} {device}-hours."]
    for estimate in estimates:
        basis = f"assumed, since no trial of this model has finished on a {device} here"
        if estimate.measured_trial_count:
            basis = f"measured on {format_count(estimate.measured_trial_count, 'finished trial')} of this sweep"
        lines.append(
            f"  {estimate.model}: {estimate.operation_count:.2g} floating-point operations, at "
            f"{estimate.operations_per_second:.2g} per second per {unit} ({basis})."
        )
    return lines


def _format_launch_state(store: SweepStore) -> str:
    try:
        if store.is_locked():
            return " A launch is running."
        return "" if store.load_cluster_job() else " No launch is running."
    except OSError:  # the lock cannot be tested in a read-only directory
        return ""


def _format_job_progress(store: SweepStore, status: "JobStatus") -> str:
    state = status.state
    if status.is_running:
        phase = "running" if state.is_loaded else "receiving the sweep"
    elif state.is_complete:
        phase = "finished"
    else:
        phase = "stopped" if status.was_stopped else "interrupted"
    if not state.is_loaded:
        return phase
    total = str(max(state.max_trial_count, state.ended_count))
    if store.load_manifest().searches:  # pruning decides the final count
        total = f"about {total}"
    failures = f" ({state.failed_count} failed)" if state.failed_count else ""
    return f"{phase}, with {state.ended_count} of {total} trials ended{failures}"


def _format_study(study: StudyRecord, candidates: Sequence[Candidate]) -> str:
    state_counts = Counter(candidate.state for candidate in candidates)
    counts = [f"{count} {state}" for state, count in state_counts.items() if state != "running"]
    pending_count = study.candidates - len(candidates) + state_counts["running"]
    if pending_count:
        counts.append(f"{pending_count} to go")
    selection = f" Candidate {study.choice.number} won." if study.choice else ""
    size = f"{format_count(study.candidates, 'candidate')} of up to {format_count(study.stages[-1], 'trial')} each"
    return f"Search {study}: {size}; {', '.join(counts)}.{selection}"


def _format_status_counts(statuses: Sequence[TrialStatus]) -> str:
    counts = Counter(statuses)
    problems = "".join(f", {counts[status]} {status}" for status in _PROBLEM_STATUSES if counts[status])
    return f"{format_count(len(statuses), 'trial')}, {counts['done']} done{problems}, {counts['to run']} to run"


def _format_trial_table(trials: Sequence[TrialRecord], statuses: Sequence[TrialStatus]) -> str:
    rows = []
    for trial, status in zip(trials, statuses, strict=True):
        seed = "" if trial.seed is None else str(trial.seed)
        rows.append((trial.speaker, trial.arm, seed, str(trial.fold), status))
    return align_columns(("speaker", "arm", "seed", "fold", "state"), rows)


def _format_split_table(plan: "Plan") -> str:
    """Return a row for each speaker and fold, without the columns that are empty in every row."""
    study_specs = [template.test_spec for study in plan.studies for template in study.templates]
    specs_by_split: dict[tuple[str, int], list[TrialSpec]] = defaultdict(list)
    for spec in (*plan.trials.values(), *study_specs):
        specs_by_split[spec.split.speaker, spec.split.fold].append(spec)
    search_specs = [template.development_spec for study in plan.studies for template in study.templates]
    search_sets = {spec.split.speaker: spec.split.development for spec in search_specs}
    rows = [
        _create_split_row(split, specs_by_split[split.speaker, split.fold], search_sets.get(split.speaker, ()))
        for split in plan.splits
    ]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return align_columns(columns, ([row[column] for column in columns] for row in rows))


def _create_split_row(
    split: "Split", specs: Sequence["TrialSpec"], search_set: Sequence["Recording"]
) -> dict[str, str]:
    development = split.development or search_set
    seen_counts = Counter(split.seen[recording.id] for recording in split.test if split.seen)
    return {
        "speaker": split.speaker,
        "fold": str(split.fold),
        "training": _format_set_size(split.train),
        "test": _format_set_size(split.test),
        "test recordings": ", ".join(f"{count} {label}" for label, count in sorted(seen_counts.items())),
        "development": _format_set_size(development) if development else "",
        "extra recordings": _format_distinct_counts(len(spec.extra_recordings) for spec in specs),
        "warm start recordings": _format_distinct_counts(
            len(spec.warm_start.split.train) for spec in specs if spec.warm_start
        ),
        "not used": ", ".join(f"{count} {reason}" for reason, count in split.unused_counts.items()),
    }


def _format_distinct_counts(counts: Iterable[int]) -> str:
    """Return the non-zero values of a count that can differ between arms, as in "20 or 40"."""
    return " or ".join(str(count) for count in sorted(set(counts)) if count)


def _format_set_size(recordings: Sequence["Recording"]) -> str:
    prompt_count = len({recording.prompt for recording in recordings})
    word_count = sum(len(recording.normalized_text.split()) for recording in recordings)
    minutes = sum(recording.seconds for recording in recordings) / 60
    return f"{len(recordings)} recordings, {prompt_count} prompts, {word_count} words, {minutes:.1f} min"
