import json

import pytest
import yaml
from jsonschema import Draft7Validator
from support.plans import DEMO_CORPUS, load_sweep_text

from dyssweep.config.json_schema import format_schema_file
from dyssweep.errors import ConfigError


def format_arms(arm_text):
    return f"arms: {{baseline: {{}}, a: {arm_text}}}"


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(json.loads(format_schema_file()))


def test_schema_is_valid_and_has_descriptions_without_links(validator):
    Draft7Validator.check_schema(validator.schema)
    steps = validator.schema["properties"]["train"]["properties"]["steps"]
    assert (steps["default"], steps["minimum"]) == (200, 0)
    assert steps["description"] == validator.schema["definitions"]["arm.train.steps"]["description"]
    assert validator.schema["properties"]["augment"]["description"] == "A list of augmentations"
    assert ".md" not in json.dumps(validator.schema)


@pytest.mark.parametrize(
    "text",
    [
        "train: {learning_rate: 1e-3, steps: '20', weight_decay: .1}",
        "train: {learning_rate: 1.0e-3}\nscoring:\nresources: {pack: auto, gpus: 0.5}",
        "speakers: [0001, no, 1.10, F01]\nskip_speakers: M04\nseeds: 0\nname: 2026\nlanguage: no",
        "split: {cross_validate: 'yes', share_prompts: 0, by: block, test: B2}\nresources: {pack: 4}",
        "warm_start: true\nadapter: {targets: attention}",
        "warm_start: {speakers: F01, train: {steps: 4}}\n" + format_arms("{warm_start: false}"),
        "augment: [specaugment, {tempo: }, {pitch: {semitones: 2}}, {noise: {range: [10, 30], probability: 0.5}}]",
        "augment: [PolarityInversion, {Gain: {min_gain_db: -3, p: 0.5}}, {Reverse: {copies: 1}}]",
        "extra_audio: {path: tts}\n" + format_arms("{extra_audio: {share: 0}}"),
        "arms:\n  baseline:\n  placebo: {}",
        "train: &slow {steps: 400}\n" + format_arms("{train: {<<: *slow, batch_size: 2}}"),
        format_arms("{split: {enrolment: {grid: [10, all]}}, model: {grid: [a/b, a/c]}}"),
        format_arms("{adapter: {grid: [{rank: 4}, {method: full}]}, warm_start: {grid: [true, false]}}"),
        format_arms("{grid: [{train: {steps: 1}}, {augment: [specaugment]}]}"),
        format_arms("{augment: {grid: [[], [specaugment]]}}"),
        format_arms("{augment: [{grid: [tempo, {speed: {}}]}, {pitch: {semitones: [1, {grid: [2, 3]}]}}]}"),
        format_arms(
            "{augment: [{vtlp: {factors: {grid: [[0.96, 1.04], 0.9]}}}, {Gain: {min_gain_db: {grid: [-1, -2]}}}]}"
        ),
        format_arms(
            "{train: {learning_rate: {loguniform: [1e-4, 3e-3]}, steps: {int: [4, 8]}}, search: {candidates: 3}}"
        ),
        format_arms("{adapter: {targets: {choice: [attention, [q_proj, fc1]]}}, warm_start: {choice: [true, false]}}"),
        format_arms("{augment: [{tempo: {rates: {uniform: [0.8, 1.2]}}}, {pitch: {range: [{uniform: [-3, -1]}, 2]}}]}"),
        format_arms("{augment: {choice: [[], [specaugment]]}, adapter: {rank: {int: [4, {grid: [8, 16]}]}}}"),
        format_arms("{adapter: {rank: {grid: [4, {int: [8, 16]}]}, alpha: {choice: {grid: [[1, 2], [3, 4]]}}}}"),
    ],
)
def test_schema_accepts_what_the_loader_accepts(validator, tmp_path, text):
    assert load_sweep_text(tmp_path, DEMO_CORPUS + text).arms
    validator.validate(yaml.safe_load(DEMO_CORPUS + text))


@pytest.mark.parametrize(
    "text",
    [
        "seed: [0]",
        "train: {stpes: 10}",
        "train: {steps: -1}",
        "train: {steps: many}",
        "train: {steps: {grid: [1, 2]}}",
        "train: {precision: fp8}",
        "split: {cross_validate: perhaps}",
        "resources: {pack: 65}",
        "extra_audio: {share: 0.5}",
        "warm_start: {trian: {}}",
        "augment: [tempi]",
        "augment: [{tempo: {rate: [0.9]}}]",
        "augment: [{tempo: {rates: []}}]",
        "augment: [{tempo: {}, pitch: {}}]",
        "augment: [{Gain: {min_gain: 1}}]",
        format_arms("{adaptor: {rank: 4}}"),
        format_arms("{adapter: {rnak: {grid: [4]}}}"),
        format_arms("{adapter: {grid: [{rnak: 4}]}}"),
        format_arms("{adapter: {rank: {grid: [4, 0]}}}"),
        format_arms("{adapter: {rank: {grid: []}}}"),
        format_arms("{adapter: {rank: {randint: [4, 8]}}}"),
        format_arms("{adapter: {rank: {int: [4]}}}"),
        format_arms("{adapter: {part: {uniform: [0, 1]}}}"),
        format_arms("{augment: [{tempo: {rates: [3]}}]}"),
        format_arms("{model: {choice: [a/b, a/c]}}"),
        format_arms("{split: {folds: 3}}"),
        format_arms("{seeds: [0]}"),
    ],
)
def test_schema_and_loader_reject_unknown_keys_and_invalid_values(validator, tmp_path, text):
    with pytest.raises(ConfigError):
        load_sweep_text(tmp_path, DEMO_CORPUS + text)
    assert not validator.is_valid(yaml.safe_load(DEMO_CORPUS + text))


def test_schema_requires_corpus(validator):
    assert [error.message for error in validator.iter_errors({})] == ["'corpus' is a required property"]
