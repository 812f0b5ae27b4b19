"""The CSV file to which each evaluation adds an arm, so that `significance` can compare the models."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dyssweep.analysis.table.readers import read_results
from dyssweep.common.files import check_output_path, write_file
from dyssweep.common.tables import format_csv
from dyssweep.errors import ConfigError, OutputExistsError, format_parameter


def validate_results_file(path: Path, columns: Sequence[str], arm: str) -> bytes:
    """Check that the rows of `arm` can be added to `path`, and return what must precede them.

    Raises:
        ConfigError: If `path` does not end in .csv.
        OutputExistsError: If `path` has other `columns`, or already has `arm`.
    """
    if path.suffix.lower() != ".csv":
        raise ConfigError(f"{path} would hold CSV. Give it a name that ends in .csv.")
    header = format_csv(columns, []).encode()
    check_output_path(path, lambda existing: existing.is_file() and existing.read_bytes().startswith(header), "to")
    if not path.exists():
        return header
    if arm in set(read_results(path)["arm"]):
        raise OutputExistsError(f"{path} already has the arm '{arm}'. Name this one with {format_parameter('arm')}.")
    return path.read_bytes()


def append_results(path: Path, results: pd.DataFrame, arm: str) -> None:
    """Add the `results` of `arm` to `path`, which is checked again because another evaluation may have written it."""
    columns = list(results.columns)
    rows = format_csv(columns, results.itertuples(index=False)).removeprefix(format_csv(columns, []))
    write_file(path, validate_results_file(path, columns, arm) + rows.encode())
