from unittest.mock import Mock

import pytest
import torch

from dyssweep.engine.pretrained import load_weight_file
from dyssweep.errors import ModelError


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda *_, **__: torch.empty(2**60, dtype=torch.uint8), "do not fit in memory"),
        (Mock(side_effect=PermissionError("Permission denied")), "Change their permissions"),
        (torch.load, "are damaged"),
    ],
)
def test_load_error_names_its_cause(tmp_path, monkeypatch, load, message):
    path = tmp_path / "pytorch_model.bin"
    path.touch()
    monkeypatch.setattr(torch, "load", load)
    with pytest.raises(ModelError, match=message):
        load_weight_file(path)
