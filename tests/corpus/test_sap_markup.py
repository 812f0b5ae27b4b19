"""Parsing the Speech Accessibility Project's transcript markup."""

import pytest

from dyssweep.common.text import normalize_text
from dyssweep.corpus.sap_markup import parse_markup
from dyssweep.errors import InvalidUtteranceError


@pytest.mark.parametrize(
    ("transcript", "with_disfluencies", "without_disfluencies"),
    [
        ("[Tell us about your day.] It rained", "it rained", "it rained"),
        ("go (back) back", "go back back", "go back"),
        ("(s-) seven", "s seven", "seven"),
        ("(f-*)Find it", "f find it", "find it"),
        ("yes (cs: say it again) yes", "yes say it again yes", "yes say it again yes"),
        ("(ss: oh (d-) dear) no", "oh d dear no", "oh dear no"),
        ("a {g: green} door", "a green door", "a green door"),
        ("({g: the}) the door", "the the door", "the door"),
        ("a {w: 3} b {u: } c {w:1}", "a unk unk unk b unk c unk", "a unk unk unk b unk c unk"),
        ("hello {f: } there {f: guten Tag}", "hello there", "hello there"),
        ("call ~J ~E ~S now ~A", "call jes now a", "call jes now a"),
        ("#dis\nit rained", "it rained", "it rained"),
        ("at (3:) 3:30", "at three three thirty", "at three thirty"),
    ],
)
def test_markup_resolves_to_two_references(transcript, with_disfluencies, without_disfluencies):
    parsed_transcript = parse_markup(transcript)
    assert normalize_text(parsed_transcript.with_disfluencies) == with_disfluencies
    assert normalize_text(parsed_transcript.without_disfluencies) == without_disfluencies


@pytest.mark.parametrize(
    "transcript", ["#ts\n0.0 1.2 hello", "#dis\n#ts\n0 1 a", "a (b c", "a] b", "a {x: b}", "a {w: many}", "{w: 9999}"]
)
def test_two_speakers_and_malformed_markup_are_rejected(transcript):
    with pytest.raises(InvalidUtteranceError):
        parse_markup(transcript)
