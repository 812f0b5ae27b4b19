"""The results table, which has one row for each scored utterance of the trials in the manifest."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dyssweep.analysis.options import LANGUAGE_ATTRIBUTE
from dyssweep.common.files import write_file
from dyssweep.common.tables import format_csv
from dyssweep.corpus.types import TRAITS
from dyssweep.engine.decode_options import DecodeOptions, compute_token_limit
from dyssweep.errors import DamagedFileError
from dyssweep.storage.records import SweepManifest, TrialRecord, TrialResult, UtteranceResult
from dyssweep.storage.sweep_store import MANIFEST_FILE, SweepStore

# `analysis.table` is imported on use, so that a launch writes its CSV files without importing pandas.
if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

COLUMNS = ("speaker", "arm", "seed", "fold", *UtteranceResult.model_fields, "trial", *TRAITS, "token_limit")

CompletedTrials = Iterable[tuple[TrialRecord, TrialResult]]


def results(source: Path | str | None = None) -> "pd.DataFrame":
    """Load the results of a sweep's completed trials, or of a results file.

    Args:
        source: A sweep directory or a results file. The default is the most recently launched sweep.

    Returns:
        A table with one row for each scored utterance.
    """
    from dyssweep.analysis.table.readers import read_results

    if source is not None and Path(source).is_file():
        table = read_results(Path(source))
        manifest = load_owning_manifest(Path(source))
        return _set_language(table, manifest) if manifest else table
    store = SweepStore.open(source)
    manifest = store.load_manifest()
    return build_results_table(manifest, iter_completed_trials(store, manifest))


def load_owning_manifest(path: Path) -> SweepManifest | None:
    """Return the manifest of the sweep whose own results file is `path`, or None for any other file."""
    store = SweepStore(path.parent)
    is_own_file = path in (store.results_path, store.development_results_path)
    return store.load_manifest() if is_own_file and (store.path / MANIFEST_FILE).is_file() else None


def iter_completed_trials(store: SweepStore, manifest: SweepManifest) -> Iterator[tuple[TrialRecord, TrialResult]]:
    """Yield each trial of `manifest` that has a readable result in `store`, with that result."""
    for trial in manifest.trials:
        try:
            result = store.load_result(trial.key)
        except FileNotFoundError:
            continue
        except DamagedFileError as error:
            logger.warning("%s is omitted: %s", trial, error)
            continue
        yield trial, result


def build_results_table(manifest: SweepManifest, trials: CompletedTrials) -> "pd.DataFrame":
    """Return the test rows of `trials` as a table with `COLUMNS`. `manifest` supplies the speakers' traits."""
    from dyssweep.analysis.table.readers import build_frame

    return _set_language(build_frame(_iter_rows(manifest, trials), COLUMNS).astype({"seed": "Int64"}), manifest)


def format_results_csv(manifest: SweepManifest, trials: CompletedTrials) -> str:
    """Return the rows of `build_results_table` as CSV text."""
    return format_csv(COLUMNS, _iter_rows(manifest, trials))


def write_results_csv(store: SweepStore) -> None:
    """Regenerate the store's CSV file of test results, and that of development results if the sweep has any."""
    manifest = store.load_manifest()
    write_file(store.results_path, format_results_csv(manifest, iter_completed_trials(store, manifest)))
    if manifest.has_development:
        trials = _select_development_rows(iter_completed_trials(store, manifest))
        write_file(store.development_results_path, format_results_csv(manifest, trials))


def _set_language(table: "pd.DataFrame", manifest: SweepManifest) -> "pd.DataFrame":
    table.attrs[LANGUAGE_ATTRIBUTE] = manifest.settings["language"]
    return table


def _select_development_rows(trials: CompletedTrials) -> CompletedTrials:
    """Yield `trials` with their development rows instead of their test rows.

    All folds share one development set, so a zero-shot arm contributes only its first fold.
    """
    visited = set()
    for trial, result in trials:
        if trial.seed is None and (trial.speaker, trial.arm) in visited:
            continue
        visited.add((trial.speaker, trial.arm))
        yield trial, result.model_copy(update={"rows": result.development_rows})


def _iter_rows(manifest: SweepManifest, trials: CompletedTrials) -> Iterator[tuple[object, ...]]:
    tokens_per_second = manifest.settings["scoring"].get("tokens_per_second", DecodeOptions.tokens_per_second)
    for trial, result in trials:
        traits = {"severity": manifest.severities.get(trial.speaker, ""), **manifest.traits.get(trial.speaker, {})}
        trait_values = [traits.get(name, "") for name in TRAITS]
        key_values = (trial.speaker, trial.arm, trial.seed, trial.fold)
        can_loop = _can_loop(manifest, trial)
        for row in result.rows:
            token_limit = compute_token_limit(row.seconds, tokens_per_second) if can_loop else 0
            yield (*key_values, *vars(row).values(), trial.key, *trait_values, token_limit)


def _can_loop(manifest: SweepManifest, trial: TrialRecord) -> bool:
    """Return whether the trial's decoder can loop. A CTC model cannot, nor can a choice of one phrase."""
    recipe = manifest.get_recipe(trial.arm, trial.speaker)
    decode = recipe.get("decode")
    is_one_phrase = isinstance(decode, dict) and decode.get("vocabulary") and decode["vocabulary_mode"] == "phrases"
    return manifest.families.get(recipe["model"]) != "ctc" and not is_one_phrase
