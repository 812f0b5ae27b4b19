import pickle

import pytest

from dyssweep.errors import (
    InvalidUtteranceError,
    SweepStoppedError,
    error_context,
    format_parameter,
    use_command_line_flags,
)


def test_error_context_prefixes_message_and_keeps_type_and_attributes():
    with pytest.raises(InvalidUtteranceError) as raised, error_context("list.csv", ""), error_context("line 2"):
        raise InvalidUtteranceError("no audio", "a.wav is missing.")
    assert str(raised.value) == "list.csv: line 2: a.wav is missing."
    assert raised.value.reason == "no audio"


@pytest.mark.parametrize("error", [InvalidUtteranceError("no audio", "a.wav is missing."), SweepStoppedError()])
def test_error_with_custom_constructor_survives_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_parameter_is_formatted_as_flag_only_inside_command():
    with use_command_line_flags({"overrides": "--set"}):
        assert [format_parameter("overrides"), format_parameter("dry_run")] == ["--set", "--dry-run"]
    assert format_parameter("dry_run") == "`dry_run`"
