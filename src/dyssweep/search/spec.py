"""The specification of a study, from which the trials of any candidate are built."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dyssweep.augment.external import use_placeholder_audio
from dyssweep.config.models import Recipe, SearchSettings
from dyssweep.config.search_space import SearchSpace
from dyssweep.storage.records import StudyRecord, TrialRecord
from dyssweep.training.spec import TrialSpec


@dataclass(frozen=True)
class TrialTemplate:
    """One speaker, seed and fold of a study. A candidate's trials are these specs with its own recipe.

    Attributes:
        placeholder: The manifest's record of the winner's test trial, with a placeholder key.
        development_spec: The trial that scores a candidate. Its split has no test set.
        test_spec: The trial that tests the winner.
    """

    placeholder: TrialRecord
    development_spec: TrialSpec
    test_spec: TrialSpec


@dataclass(frozen=True)
class StudySpec:
    """Everything needed to run one study.

    Attributes:
        record: The study as the manifest stores it.
        space: The arm's search space.
        settings: The arm's `search` settings.
        templates: In the order that the stages use them. Any beyond the last stage belong to speakers who have no
            development prompt, and are used only to test the winner.
    """

    record: StudyRecord
    space: SearchSpace
    settings: SearchSettings
    templates: list[TrialTemplate]

    @property
    def unscored_speakers(self) -> list[str]:
        """The speakers on whom no candidate is scored."""
        scored_count = self.record.stages[-1]
        return sorted({template.placeholder.speaker for template in self.templates[scored_count:]})

    def build_recipe(self, values: Mapping[str, Any]) -> Recipe:
        """Return the recipe of the candidate with `values`.

        Noise and impulse response files are not opened. Planning validated them, and this machine may not have them.

        Raises:
            ConfigError: If the values are invalid in combination.
        """
        with use_placeholder_audio():
            return self.space.build_recipe(values)

    def build_development_trials(self, values: Mapping[str, Any]) -> list[TrialSpec]:
        """Return the trials that score the candidate with `values`, in stage order."""
        recipe = self.build_recipe(values)
        scored_count = self.record.stages[-1]
        return [template.development_spec.with_recipe(recipe) for template in self.templates[:scored_count]]

    def build_test_trials(self, values: Mapping[str, Any]) -> list[TrialSpec]:
        """Return the trials that would test the candidate with `values` if it won."""
        recipe = self.build_recipe(values)
        return [template.test_spec.with_recipe(recipe) for template in self.templates]
