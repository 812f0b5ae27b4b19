"""Time `dyssweep significance` and `dyssweep report` as complete processes, against a plain jiwer and SciPy script.

PYTHONPATH=tests python benchmarks/verdicts.py

Every step runs in a subprocess that imports its own libraries, so that peak memory is measured for that step alone.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The number of speakers and the number of prompts.
TABLE_SIZES = {"4 speakers, 960 rows": (4, 20), "500 speakers, 1,002,000 rows": (500, 167)}
API_SCRIPT = "import sys, dyssweep; dyssweep.significance(dyssweep.results(sys.argv[1]))"


def run_peer(table_path):
    """Score each row with jiwer, and run SciPy's paired percentile bootstrap.

    It does less than dyssweep: no text normalisation, between-run variance, pooling or power analysis.
    """
    import jiwer
    import pandas as pd
    from scipy.stats import bootstrap

    def count_errors(reference, hypothesis):
        output = jiwer.process_words(reference, hypothesis)
        return output.substitutions + output.deletions + output.insertions

    def compute_delta(differences, words, axis):
        return differences.sum(axis) / words.sum(axis)

    table = pd.read_csv(table_path, keep_default_na=False)
    table["words"] = table["reference"].str.count(" ") + 1
    table["errors"] = list(map(count_errors, table["reference"], table["hypothesis"]))
    for speaker, rows in table.groupby("speaker"):
        errors = rows.pivot(index=["seed", "utterance", "words"], columns="arm", values="errors")
        words = errors.index.get_level_values("words").to_numpy()
        for arm in errors.columns.drop("baseline"):
            differences = (errors[arm] - errors["baseline"]).to_numpy()
            result = bootstrap((differences, words), compute_delta, paired=True, n_resamples=1999, method="percentile")
            print(speaker, arm, *result.confidence_interval)


def write_table(table_path, speaker_count, prompt_count):
    from support.result_tables import build_transcript_table

    build_transcript_table(int(speaker_count), int(prompt_count)).to_csv(table_path, index=False)


def measure_python_process(*arguments):
    """Run Python with `arguments`, and return its wall-clock time and peak resident memory as a table cell."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return f"{time.perf_counter() - start_time:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main():
    print("| Table | jiwer + SciPy | `significance` | From Python | `report` | Report size |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "results.csv")
        report_path = Path(directory, "report.html")
        for name, size in TABLE_SIZES.items():
            measure_python_process(__file__, "write_table", table_path, *size)
            cells = [
                name,
                measure_python_process(__file__, "run_peer", table_path),
                measure_python_process("-m", "dyssweep", "significance", table_path),
                measure_python_process("-c", API_SCRIPT, table_path),
                measure_python_process("-m", "dyssweep", "report", table_path, "--to", report_path),
                f"{report_path.stat().st_size / 1e6:.0f} MB",
            ]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        steps = {"run_peer": run_peer, "write_table": write_table}
        steps[sys.argv[1]](*sys.argv[2:])
    else:
        main()
