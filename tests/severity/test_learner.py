"""How the classifiers weight trusted and weak labels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from support.severity_data import simulate_speaker

from dyssweep.severity.config import HIGH, LOW, SPEECH
from dyssweep.severity.learner import Learner
from dyssweep.severity.linear import INVERSE_REGULARIZATION
from dyssweep.severity.types import LabeledFeatures


@pytest.fixture(scope="module")
def speakers():
    """Two trusted speakers, and two speakers whose weak labels are both wrong."""
    rng = np.random.default_rng(0)

    def create_speaker(impairment, severity, recording_count):
        features = simulate_speaker(impairment, rng, recording_count, background=impairment)[SPEECH]
        return LabeledFeatures.from_class(features, severity)

    trusted = [create_speaker(0, LOW, 4), create_speaker(1, HIGH, 7)]
    weak = [create_speaker(0.1, HIGH, 9), create_speaker(0.8, LOW, 30)]
    return trusted, weak


def test_linear_classifier_minimizes_trusted_loss_plus_weighted_weak_loss(speakers):
    trusted, weak = speakers
    weak_weight = 0.3
    weights = Learner.create("whisper", weak_weight).fit_classifier(trusted, weak, seed=0).weights

    def compute_balanced_loss(labeled_speakers, intercept, slopes):
        class_losses = []
        for speaker in labeled_speakers:  # one speaker of each class
            inputs = (speaker.features.embeddings - weights["mean"]) / weights["scale"]
            class_losses.append(np.logaddexp(0, -speaker.labels * (inputs @ slopes + intercept)).mean())
        return np.mean(class_losses)

    def compute_objective(parameters):
        intercept, slopes = parameters[0], parameters[1:]
        penalty = slopes @ slopes / 2 / INVERSE_REGULARIZATION["whisper"]
        trusted_loss = compute_balanced_loss(trusted, intercept, slopes)
        return trusted_loss + weak_weight * compute_balanced_loss(weak, intercept, slopes) + penalty

    expected = minimize(compute_objective, np.zeros(3)).x
    assert [*weights["intercept"], *weights["slopes"]] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("weak_weight", "expected_is_high"), [(None, [False, True]), (20, [True, False])])
def test_shared_cnn_fits_labels_with_larger_weight(speakers, weak_weight, expected_is_high):
    trusted, weak = speakers
    cnn = Learner.create("published", weak_weight, steps=8).fit_classifier(trusted, weak, seed=0)
    assert [cnn.predict(speaker.features).is_high for speaker in trusted] == expected_is_high


def test_two_cnn_ensemble_has_published_shapes_and_trains_only_second_on_weak_labels(speakers):
    trusted, weak = speakers
    learner = Learner.create("published-two", steps=1)
    weights = learner.fit_classifier(trusted, weak, seed=0).weights
    flipped_weak = [replace(speaker, labels=-speaker.labels) for speaker in weak]
    flipped_weights = learner.fit_classifier(trusted, flipped_weak, seed=0).weights

    changed_names = [name for name in weights if not np.array_equal(weights[name], flipped_weights[name])]
    assert {name.partition(".")[0] for name in changed_names} == {"1"}
    shapes = [array.shape for name, array in weights.items() if name.startswith("0.") and name.endswith("weight")]
    assert shapes == [(16, 1, 5, 5), (32, 16, 5, 5), (64, 32, 5, 5), (512, 3840), (512, 512), (1, 512)]
