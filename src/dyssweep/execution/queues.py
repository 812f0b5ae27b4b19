"""Grouping trials into packs, and the queues that decide which pack runs next."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from dyssweep.execution.workloads import Task
from dyssweep.training.spec import Pack, TrialSpec, split_evenly


class _AffinityGroup(NamedTuple):
    """Trials that use the same cached model and features in a worker."""

    model_revision: str
    speaker: str
    has_dependents: bool = False
    """Whether other trials wait for these, as they do for a study's candidates and for warm starts."""


def _get_affinity_group(spec: TrialSpec) -> _AffinityGroup:
    return _AffinityGroup(spec.checkpoint.revision, spec.split.speaker, spec.purpose != "test")


def create_packs(
    specs: Sequence[TrialSpec],
    max_size: int,
    worker_count: int,
    get_cost: Callable[[TrialSpec], float] = lambda spec: 1,
) -> list[Pack]:
    """Group trials that differ only in their data, random draws and learning rate into packs, in the order to run them.

    Zero-shot trials come last: they are short, so they fill the time in which other workers finish training.

    Args:
        specs: The trials that are ready to run.
        max_size: The maximum number of trials in a pack.
        worker_count: The packs are the largest that can give each of this many workers an equal share of the cost.
        get_cost: Returns a trial's cost, in any unit.
    """
    packs: list[Pack] = []
    for stage_specs in ([spec for spec in specs if spec.training], [spec for spec in specs if not spec.training]):
        if max_size == 1:
            packs += [(spec,) for spec in stage_specs]
            continue
        groups = _divide_among_workers(stage_specs, worker_count, get_cost)
        packs += sorted((pack for group in groups for pack in split_evenly(group, max_size)), key=len, reverse=True)
    return packs


def _divide_among_workers(
    specs: Sequence[TrialSpec], worker_count: int, get_cost: Callable[[TrialSpec], float]
) -> list[list[TrialSpec]]:
    """Return groups of compatible trials, by McNaughton's wrap-around rule.

    The compatible groups are concatenated, and cut at each multiple of one worker's share of the total cost. That adds
    fewer than `worker_count` groups.
    """
    compatible_specs: dict[Hashable, list[tuple[TrialSpec, float]]] = defaultdict(list)
    for spec in specs:
        compatible_specs[_get_affinity_group(spec), spec.pack_key].append((spec, max(get_cost(spec), 1)))
    worker_cost = sum(cost for group in compatible_specs.values() for _, cost in group) / worker_count
    groups: dict[tuple[int, int], list[TrialSpec]] = defaultdict(list)
    preceding_cost = 0.0
    for group_index, group in enumerate(compatible_specs.values()):
        for spec, cost in group:
            worker_index = int((preceding_cost + cost / 2) / worker_cost)
            groups[group_index, worker_index].append(spec)
            preceding_cost += cost
    return list(groups.values())


class AffinityQueue:
    """A queue of packs that keeps each worker on one model and speaker for as long as possible, to reuse its cache.

    Tune cannot place a trial on a chosen worker, but it gives the next trial to the worker that has just finished.
    Packs with dependents have priority, which leaves the others to fill the time in which a study waits for results.
    """

    def __init__(self, packs: Iterable[Pack] = ()) -> None:
        self._queued_packs: dict[_AffinityGroup, deque[Pack]] = defaultdict(deque)
        self._running_counts: Counter[_AffinityGroup] = Counter()
        self._idle_worker_groups: deque[_AffinityGroup] = deque()
        self._priority_pack_count = 0
        for pack in packs:
            self.push(pack)

    def __bool__(self) -> bool:
        return bool(self._queued_packs)

    def push(self, pack: Pack) -> None:
        group = _get_affinity_group(pack[0])
        self._queued_packs[group].append(pack)
        if group.has_dependents:
            self._priority_pack_count += 1

    def pop(self) -> Pack:
        group = self._select_group()
        pack = self._queued_packs[group].popleft()
        if not self._queued_packs[group]:
            del self._queued_packs[group]
        if group.has_dependents:
            self._priority_pack_count -= 1
        self._running_counts[group] += 1
        return pack

    def mark_ended(self, pack: Pack) -> None:
        group = _get_affinity_group(pack[0])
        self._running_counts[group] -= 1
        self._idle_worker_groups.append(group)

    def _select_group(self) -> _AffinityGroup:
        """Return the group to take a pack from, for the worker that has been idle for longest."""
        cached = self._idle_worker_groups.popleft() if self._idle_worker_groups else _AffinityGroup("", "")
        if cached in self._queued_packs and (cached.has_dependents or not self._priority_pack_count):
            return cached

        def get_sort_key(group: _AffinityGroup) -> tuple[int, ...]:
            next_pack = self._queued_packs[group][0]
            return (
                not group.has_dependents,
                -len(next_pack) if next_pack[0].training else -1,  # the longest packs first, so that none ends late
                self._running_counts[group],
                group.model_revision != cached.model_revision,
                group.speaker != cached.speaker,
                -len(self._queued_packs[group]),
            )

        return min(self._queued_packs, key=get_sort_key)


class TaskQueue:
    """A first-in, first-out queue with one task in each pack."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._packs: deque[tuple[Task, ...]] = deque((task,) for task in tasks)

    def __bool__(self) -> bool:
        return bool(self._packs)

    def push(self, pack: tuple[Task, ...]) -> None:
        self._packs.append(pack)

    def pop(self) -> tuple[Task, ...]:
        return self._packs.popleft()

    def mark_ended(self, pack: tuple[Task, ...]) -> None:
        pass
