import pytest

from dyssweep import DyssweepError
from dyssweep.config.models import ResourceSettings
from dyssweep.runtime.resources import (
    Allocation,
    MachineResources,
    ResourceRequest,
    allocate_workers,
    count_spare_cores,
)


@pytest.mark.parametrize(
    ("settings", "machine", "expected"),
    [
        ({}, MachineResources(8, 0, 100), Allocation(8, 1, 0)),
        ({}, MachineResources(8, 0, 35), Allocation(3, 1, 0)),
        ({}, MachineResources(8, 0, 1), Allocation(1, 1, 0)),
        ({"max_concurrent": 5}, MachineResources(8, 0, 1), Allocation(5, 1, 0)),
        ({"cpus": 3}, MachineResources(8, 0, 100), Allocation(2, 3, 0)),
        ({}, MachineResources(8, 2, 100), Allocation(2, 1, 1, 16)),
        ({"gpus": 0.3}, MachineResources(8, 2, 100), Allocation(6, 1, 0.3, 16)),
        ({"pack": 1}, MachineResources(8, 2, 100), Allocation(2, 1, 1, 1)),
        ({"pack": "auto"}, MachineResources(8, 0, 100), Allocation(8, 1, 0, 1)),
        ({"pack": "4"}, MachineResources(8, 0, 100), Allocation(2, 1, 0, 4)),
        ({"gpus": 0}, MachineResources(8, 2, 100), Allocation(8, 1, 0)),
    ],
)
def test_allocation_fits_the_cpus_gpus_and_memory(settings, machine, expected):
    assert allocate_workers(ResourceRequest(ResourceSettings(**settings), worker_bytes=10), machine) == expected


@pytest.mark.parametrize(
    ("gpus", "core_count", "gpu_count", "expected"), [(1, 8, 1, 7), (1, 96, 1, 8), (0.5, 16, 2, 3), (1, 2, 4, 0)]
)
def test_gpu_workers_share_the_nodes_spare_cores(gpus, core_count, gpu_count, expected):
    assert count_spare_cores(Allocation(1, 1, gpus), core_count, gpu_count) == expected


def test_gpu_request_is_rejected_on_a_machine_without_one():
    with pytest.raises(DyssweepError, match=r"resources\.gpus: .* 0\."):
        allocate_workers(ResourceRequest(ResourceSettings(gpus=1), worker_bytes=10), MachineResources(8, 0, 100))
