"""The time from `dyssweep launch` to the end of the first training step, on the CPU.

    python benchmarks/startup.py [SRC ...] [--sweep SWEEP.yaml] [--launches N]

Each SRC is the `src` directory of another checkout. Launches alternate between this checkout and those, so that all
see the same machine load. Each launch has a new output directory, and is terminated after its first training step.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import DYSSWEEP

REPOSITORY = Path(__file__).absolute().parents[1]
TIMEOUT_SECONDS = 300
# Progress events are throttled to one a second, so the worker records the time itself, before the throttle.
SITECUSTOMIZE = """
import os, sys, time
from importlib.machinery import PathFinder

class TimestampFinder:
    def find_spec(self, name, path, target=None):
        if name != "dyssweep.execution.trainable":
            return None
        spec = PathFinder.find_spec(name, path)
        execute_module = spec.loader.exec_module

        def execute_and_instrument(module):
            execute_module(module)
            report_progress = module._EventReporter.report_progress

            def record_progress(reporter, key, stage, fraction):
                if stage == "training":
                    with open(os.environ["STEP_LOG"], "a") as step_log:
                        step_log.write(f"{time.time()} {module.__file__}\\n")
                report_progress(reporter, key, stage, fraction)

            module._EventReporter.report_progress = record_progress

        spec.loader.exec_module = execute_and_instrument
        return spec

sys.meta_path.insert(0, TimestampFinder())
"""


def measure_startup_seconds(source_directory: Path, sweep_file: Path) -> float:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        step_log, output_log = directory / "steps.log", directory / "output.log"
        step_log.touch()
        (directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
        environment = os.environ | {"PYTHONPATH": f"{source_directory}:{directory}", "STEP_LOG": str(step_log)}
        command = [*DYSSWEEP, "launch", str(sweep_file), "--local", "--set", "resources.gpus=0"]
        start_time = time.time()
        with (
            output_log.open("w") as output,
            subprocess.Popen(command, cwd=directory, env=environment, stdout=output, stderr=output) as launcher,
        ):
            try:
                while not (steps := step_log.read_text().splitlines()):
                    if launcher.poll() is not None or time.time() - start_time > TIMEOUT_SECONDS:
                        raise SystemExit(f"No training step with {source_directory}:\n{output_log.read_text()}")
                    time.sleep(0.2)
            finally:
                launcher.terminate()
    step_time, module_path = steps[0].split(maxsplit=1)
    if not Path(module_path).is_relative_to(source_directory):
        raise SystemExit(f"The worker imported {module_path}, which is outside {source_directory}.")
    return float(step_time) - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path, metavar="SRC")
    parser.add_argument("--sweep", type=Path, default=REPOSITORY / "sweeps/demo.yaml", help="default: the demo sweep")
    parser.add_argument("--launches", type=int, default=3, help="for each checkout; default: 3")
    arguments = parser.parse_args()
    timings: dict[Path, list[float]] = {source.resolve(): [] for source in (REPOSITORY / "src", *arguments.sources)}
    for source_directory in timings:  # as an installation does, so that no launch compiles
        subprocess.run([sys.executable, "-m", "compileall", "-q", str(source_directory)], check=True)
    for _ in range(arguments.launches):
        for source_directory, seconds in timings.items():
            seconds.append(measure_startup_seconds(source_directory, arguments.sweep.absolute()))
    print("| Source | Median | Launches |\n| --- | --: | --: |")
    for source_directory, seconds in timings.items():
        print(f"| {source_directory} | {median(seconds):.1f} s | {', '.join(f'{value:.1f}' for value in seconds)} |")


if __name__ == "__main__":
    main()
