"""A report names no directory, and embeds only the audio that was scored."""

import pandas as pd
import pytest
import soundfile
from support.builders import write_sweep
from support.plans import plan_sweep
from support.result_tables import build_transcript_table

from dyssweep import write_report
from dyssweep.errors import CorpusError
from dyssweep.report.html.paths import remove_arm_directories, remove_directories
from dyssweep.report.source import ResultSource


@pytest.mark.parametrize(
    "directories",
    [
        ("/clinic/patient7/", "/mnt/retakes/"),
        ("C:\\clinic\\patient7\\", "\\\\retakes\\clinic\\"),
        ("clinic/patient7/", "retakes/"),
    ],
)
def test_page_has_no_directory_of_an_utterance_or_an_arm(tmp_path, directories):
    results = build_transcript_table(speaker_count=1, prompt_count=8)
    is_retake = results.utterance == results.utterance.iloc[0]
    results["utterance"] = is_retake.map(dict(enumerate(directories)).get) + results.utterance + ".wav"
    results["arm"] = "/clinic/patient7/" + results.arm
    page = write_report(results, "/clinic/patient7/baseline", to=tmp_path).read_text()
    assert [name for name in ("clinic", "patient7", "retakes") if name in page] == []
    assert '"S000-001.wav"' in page


def test_equal_file_names_are_numbered_and_sessions_are_kept():
    paths = ["data/2/recording.wav", "data/1/recording.wav", "patient7/Session2_3/0038", "plain"]
    assert remove_directories(paths) == {
        "data/1/recording.wav": "recording.wav (1)",
        "data/2/recording.wav": "recording.wav (2)",
        "patient7/Session2_3/0038": "Session2_3/0038",
        "plain": "plain",
    }


@pytest.mark.parametrize("has_digests", [True, False], ids=["digest", "format 1"])
def test_replaced_recording_is_not_embedded(tmp_path, tiny_model_directory, has_digests):
    [split] = plan_sweep(write_sweep(tmp_path, speakers=["ann"])).splits
    first, second, *_ = split.test
    rows = [
        {
            "speaker": "ann",
            "arm": arm,
            "utterance": recording.id,
            **dict.fromkeys(["reference", "hypothesis", "raw_hypothesis"], recording.text),
            "seconds": round(recording.seconds, 3),
            "audio_digest": recording.digest[:32] if has_digests else "",
        }
        for arm in ("baseline", "new")
        for recording in (first, second)
    ]
    options = {"to": tmp_path, "audio": True, "manifest": tmp_path / "corpus/manifest.csv"}
    page = write_report(pd.DataFrame(rows), **options).read_text()
    assert page.count("data:audio/mpeg") == 2

    samples, sample_rate = soundfile.read(first.source.path)
    replacement = samples[::-1] if has_digests else samples[:-160]
    soundfile.write(first.source.path, replacement, sample_rate)
    with pytest.raises(CorpusError, match=f"not what was scored for {first.id} of ann\\. Restore"):
        write_report(pd.DataFrame(rows), **options)


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (["runs/clinic/old", "runs/clinic/new"], ["old", "new"]),
        (["clinic\\old", "clinic\\new"], ["old", "new"]),
        (["s3://clinic/old", "model=/clinic/new"], ["old", "model=new"]),
        (["openai/whisper-tiny", "openai/whisper-base", "speed/pitch/noise", "w/ noise", "0.9/1/1.1", "0.9/1/2"], None),
    ],
)
def test_only_arms_that_are_paths_are_shortened(arms, expected):
    source, _ = remove_arm_directories(ResultSource(pd.DataFrame({"arm": arms})), None)
    assert source.results["arm"].tolist() == (expected or arms)
