import pytest

from dyssweep.common.validation import validate_config
from dyssweep.config.models import AdapterSettings
from dyssweep.errors import ConfigError


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"targets": "attention"}, {"targets": ["v_proj", "q_proj", "out_proj", "k_proj"]}),
        ({"targets": ["fc2", "mlp"]}, {"targets": ["fc1", "fc2"]}),
        (
            {"method": "full", "part": "both"},
            {"method": "full", "part": "encoder", "rank": 3, "alpha": 1, "dropout": 0.5, "targets": "fc1"},
        ),
    ],
)
def test_equivalent_adapter_settings_serialize_identically_and_round_trip(first, second):
    serialized = AdapterSettings(**first).model_dump(mode="json")
    assert AdapterSettings(**second).model_dump(mode="json") == serialized
    assert AdapterSettings(**serialized).model_dump(mode="json") == serialized


def test_full_tuning_of_the_decoder_is_rejected():
    with pytest.raises(ConfigError, match=r"adapter\.part: method: full tunes the whole encoder"):
        validate_config(AdapterSettings, {"method": "full", "part": "decoder"}, ("adapter",))
