"""Assignment of speakers to groups, from a column, a mapping or a file."""

import pandas as pd
import pytest
from support.result_tables import build_count_table

from dyssweep import Analysis
from dyssweep.errors import AnalysisError, ConfigError

BANDS = {"0007": "mild", "F01": "mild", "Zoë": "severe"}


@pytest.fixture(scope="module")
def analysis():
    tables = [build_count_table(speaker=name, baseline=[1], new=[1]).assign(band=band) for name, band in BANDS.items()]
    return Analysis(pd.concat(tables))


def write_groups(directory, rows):
    path = directory / "groups.csv"
    path.write_text("speaker,group\n" + rows)
    return path


def test_groups_are_empty_without_severity_column(analysis):
    assert analysis.groups() == {}


def test_groups_are_read_from_named_column(analysis):
    assert analysis.groups("band") == BANDS


def test_mapping_merges_group_spellings_and_skips_blank_groups(analysis):
    mapping = {"0007": "Low", "F01": " low", "Zoë": None, "other": "x"}
    assert analysis.groups(mapping) == {"0007": "Low", "F01": "Low"}


def test_speaker_names_match_across_case_and_unicode_form(analysis, tmp_path):
    path = write_groups(tmp_path, "f01,mild\nZoe\u0308,severe\nM04,mild\n")
    assert analysis.groups(path) == {"F01": "mild", "Zoë": "severe"}


def test_groups_with_predicted_members_are_marked_model_labelled(analysis):
    groups = pd.DataFrame({"speaker": list(BANDS), "group": list(BANDS.values()), "source": "model-labelled"})
    groups.loc[0, "source"] = "clinician"
    assert set(analysis.groups(groups).values()) == {"mild (partly model-labelled)", "severe (model-labelled)"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("7,mild\nF01,mild\n", "speaker 7, and the results have 0007"),
        ("F01,mild\n,mild\n", "line 3: 'speaker' is empty"),
    ],
)
def test_file_with_truncated_or_blank_speaker_name_is_rejected(analysis, tmp_path, rows, message):
    with pytest.raises(AnalysisError, match=message):
        analysis.groups(write_groups(tmp_path, rows))


@pytest.mark.parametrize(
    ("groups", "error_type", "message"),
    [
        ("bnad", ConfigError, "Did you mean 'band'"),
        ("arm", AnalysisError, "0007 is in two groups"),
        ({"x": "a"}, AnalysisError, "none of the results'"),
    ],
)
def test_invalid_groups_are_rejected(analysis, groups, error_type, message):
    with pytest.raises(error_type, match=message):
        analysis.pooled(groups)
