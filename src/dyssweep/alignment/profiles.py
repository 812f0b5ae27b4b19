"""The stored summary of a corpus's alignments. Any change but a new field with a default needs a new `format`."""

import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from dyssweep.common.files import write_file
from dyssweep.common.formatting import format_short_repr
from dyssweep.storage.records import SweepManifest, load_record
from dyssweep.storage.sweep_store import SweepStore

_PROFILE_FILE = "alignment.json"


class SpeakerProfile(BaseModel):
    """How one speaker differs from the controls. The metrics are None if no recording could be aligned.

    Attributes:
        speaker: The speaker's name.
        control: Whether the speaker is a control, and so was compared with the other controls.
        takes: The number of recordings that were aligned.
        unpaired: The number of recordings that have no reference, or are too long.
        tempo: The median tempo relative to the controls'. Under 1 is slower.
        tempo_low: The 10th percentile of the tempo, given at least five recordings.
        tempo_high: The 90th percentile.
        cost: The mean match cost of plain DTW.
        dropped_share: The fraction of the speaker's speech that Drop-DTW drops.
        missing_share: The fraction of the controls' speech that Drop-DTW drops.
        hardest_words: The isolated words whose cost most exceeds the controls' cost, in descending order.
        hardest_sentences: The same for sentences.
        suggested_rates: Rates for the `tempo` augmentation that span the speaker's range and reach the controls'.
    """

    speaker: str
    control: bool
    takes: int
    unpaired: int
    tempo: float | None = None
    tempo_low: float | None = None
    tempo_high: float | None = None
    cost: float | None = None
    dropped_share: float | None = None
    missing_share: float | None = None
    hardest_words: list[str] = []
    hardest_sentences: list[str] = []
    suggested_rates: list[float] = []


class CorpusProfile(BaseModel):
    """The profiles of a corpus's speakers, which a sweep directory stores as `alignment.json`.

    Attributes:
        format: The version of the file format.
        corpus: The absolute path of the corpus.
        date: The day of the alignment.
        features: A description of the features, such as "MFCC".
        synthetic: Whether all the speakers are synthetic voices.
        controls: The control speakers' names.
        speakers: The profile of each speaker, followed by each control's if there are several.
    """

    format: Literal[1] = 1
    corpus: str
    date: datetime.date
    features: str
    synthetic: bool
    controls: list[str]
    speakers: list[SpeakerProfile]

    __repr__ = format_short_repr

    @classmethod
    def load(cls, store: SweepStore, manifest: SweepManifest) -> Self | None:
        """Load the profiles of the controls and of the speakers in `manifest`.

        Returns:
            None if `store` has no profile, or has one of a corpus that the sweep no longer uses.
        """
        path = store.path / _PROFILE_FILE
        if not path.exists():
            return None
        profile = load_record(cls, path, "Delete it, and run 'dyssweep align' on the sweep again.")
        if not profile._describes_corpus_of(manifest):
            return None
        speaker_names = {trial.speaker for trial in manifest.trials}
        speakers = [speaker for speaker in profile.speakers if speaker.control or speaker.speaker in speaker_names]
        return profile.model_copy(update={"speakers": speakers})

    def save(self, store: SweepStore) -> None:
        """Write the profile to `store`.

        Raises:
            StorageError: If the existing file is not a profile in a known format, and so must not be overwritten.
        """
        path = store.path / _PROFILE_FILE
        if path.exists():
            load_record(CorpusProfile, path, "If it is not dyssweep's, move it. Otherwise delete it.")
        write_file(path, self.model_dump_json(indent=1))

    def _describes_corpus_of(self, manifest: SweepManifest) -> bool:
        if manifest.corpus.get("kind") == "demo":  # its path depends on where dyssweep is installed
            return self.synthetic
        return Path(self.corpus) == Path(manifest.manifest or "")
