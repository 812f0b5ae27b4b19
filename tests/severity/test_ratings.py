"""Reading tables of ratings, and mapping ratings to classes."""

import pytest

from dyssweep.errors import ConfigError, InputFileError
from dyssweep.severity.ratings import build_rating_scale, map_ratings_to_classes, read_ratings


@pytest.mark.parametrize(
    "content",
    [
        "speaker,severity\n007,mild\n=b,Severe\n",
        "\ufeffSpeaker ID;Rating;notes\r\n007;mild;\r\n;;\r\n'=b; Severe ;x\r\nc;N/A;\r\nd;;\r\n",
        "severity\tspeaker\nmild\t007\nMILD\t007\nSevere\t=b\n",
    ],
    ids=["plain", "spreadsheet export", "tabs and a repeated row"],
)
def test_read_ratings_accepts_common_table_formats(content, tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(content, newline="")
    assert read_ratings(path) == {"007": "mild", "=b": "Severe"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("speaker,severity\na,mild\nA,severe\n", "line 3: A is 'severe' here and 'mild' above"),
        ("speaker,severity\n,mild\n", "line 2: 'speaker' is empty"),
        ("speaker,severity\na,\n", "has no ratings"),
        ("speaker,score\na,1\n", "the header lacks severity"),
        ("speaker,severity,source\na,low,model-labelled\n", "line 2: this label is model-labelled"),
    ],
)
def test_read_ratings_rejects_invalid_table(content, message, tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(content)
    with pytest.raises(InputFileError, match=f"labels.csv.*{message}"):
        read_ratings(path)


@pytest.mark.parametrize(
    ("expected", "ratings"),
    [
        ("high", ["very low intelligibility", "low intelligibility", "moderate-severe", "Moderate to Severe", "HIGH"]),
        ("low", ["high intelligibility", "mid intelligibility", "moderate", "mild", "low"]),
    ],
)
def test_default_scale_maps_severity_and_intelligibility_ratings(expected, ratings):
    classes = map_ratings_to_classes(dict(enumerate(ratings)), build_rating_scale())
    assert list(classes.values()) == [expected] * len(ratings)


def test_unknown_rating_is_rejected():
    with pytest.raises(ConfigError, match=r"'2' \(a\).*`low` or `high`"):
        map_ratings_to_classes({"a": "2", "b": "moderate"}, build_rating_scale())


def test_low_and_high_extend_and_override_default_scale():
    scale = build_rating_scale(low="2", high=["Moderate"])
    assert map_ratings_to_classes({"a": "2", "b": "moderate"}, scale) == {"a": "low", "b": "high"}


def test_rating_in_both_classes_is_rejected():
    with pytest.raises(ConfigError, match="both `low` and `high`"):
        build_rating_scale(low=["2"], high=["2"])
