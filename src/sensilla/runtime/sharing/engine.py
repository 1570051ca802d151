"""Running windows that follow each other by one hop, each for the cost of its new samples."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Floats, Ints, Mask, spans
from sensilla.data.windows import Windows
from sensilla.machine import cores
from sensilla.runtime.graph import Graph, joined, session
from sensilla.runtime.sharing.local import Plan
from sensilla.runtime.sharing.pools import Merger
from sensilla.runtime.sharing.rewrite import HOPS, SAMPLES, rewritten
from sensilla.runtime.sharing.trace import Trace
from sensilla.runtime.tape import Ring, as_slice, grown
from sensilla.tasks import Outputs

CACHED_VALUES = 2**19  # that one call may make, so that they stay in the processor's cache
SHORTEST_RUN, LONGEST_RUN = 8, 4096


class Shared:
    """For one graph and one hop. No sum runs on from window to window, so no error builds up."""

    def __init__(self, trace: Trace, plan: Plan, hop: int) -> None:
        self.parts, self.hop, self.needs_window = rewritten(trace, plan, hop), hop, plan.needs_window
        self.step, self.answer = session(self.parts.step), session(self.parts.answer)
        self.outputs, self.takes_signal = trace.outputs, SIGNAL in (own.name for own in self.answer.get_inputs())
        values = sum(own.width * hop // own.spacing(hop) for own in plan.series)
        self.batch = int(np.clip(CACHED_VALUES // values, 32, 128))  # hops, over all streams

    @classmethod
    def of(cls, content: bytes, shape: tuple[int, int], hop: int) -> "Shared | None":
        trace = Trace(content, shape, is_whole=True)
        return cls(trace, plan, hop) if (plan := Plan.of(trace)).pools else None

    def run(self, windows: Windows, graph: Graph) -> Outputs:
        """The outputs of any windows. Those that are not part of a run go through the window graph."""
        is_whole = are_whole(windows)
        follows = np.append(False, (np.diff(windows.start) == self.hop) & is_whole[1:] & is_whole[:-1])
        low, high = spans(~follows | (np.arange(len(windows)) % LONGEST_RUN == 0))
        is_long = high - low >= SHORTEST_RUN
        is_shared = np.repeat(is_long, high - low)

        def along(runs: Ints) -> list[Outputs]:
            memory, slot = Memory(self, self.batch), np.zeros(1, int)
            memory.grow(1)
            return [memory.follow(slot, windows[low[run] : high[run]], np.ones(1, bool)) for run in runs]

        with ThreadPoolExecutor(cores()) as pool:
            done = pool.map(along, np.array_split(np.flatnonzero(is_long), 4 * cores()))
            outputs = [own for some in done for own in some]
        if is_shared.all():
            return joined(outputs)
        order = np.argsort(np.argsort(~is_shared, kind="stable"))
        outputs.append(graph.run({SIGNAL: windows[~is_shared]}))
        return {name: values[order] for name, values in joined(outputs).items()}


class Memory:
    """What each of many streams carries from one hop to the next. Nothing needs clearing when one starts afresh."""

    def __init__(self, shared: Shared, hops: int) -> None:
        self.shared, self.hops, parts = shared, min(hops, shared.batch), shared.parts
        self.states = {name: blank[:0] for name, blank in parts.states.items()}
        self.rings = {
            name: Ring(max(own.ages[-1] for own in parts.merges if own.block == name) + self.hops, width)
            for name, width in parts.blocks.items()
        }
        self.mergers = [Merger(own, self.rings[own.block]) for own in parts.merges]

    def grow(self, slots: int) -> None:
        self.states = {name: grown(own, slots) for name, own in self.states.items()}
        for ring in self.rings.values():
            ring.grow(slots)

    def follow(self, slots: Ints, windows: Windows, is_new: Mask) -> Outputs:
        """As many whole windows for each rising slot. They go on from its last one, unless it `is_new`."""
        hop, each = self.shared.hop, len(windows) // len(slots)
        numbers, fresh = np.arange(len(windows)).reshape(len(slots), each), windows.start + windows.length - hop
        if is_new.any():
            before = fresh[numbers[is_new, :1]] + hop * np.arange(1 + -windows.length // hop, 0)
            for rows, hops in self._batches(*before.shape):
                self._advance(slots[is_new][rows], windows.values, before[rows, hops])
        batches, order = [], []
        for rows, hops in self._batches(*numbers.shape):
            self._advance(slots[rows], windows.values, fresh[own := numbers[rows, hops]])
            batches.append(self._answer(slots[rows], own, windows))
            order.append(own.ravel())
        if len(batches) == 1:
            return batches[0]
        back = np.argsort(np.concatenate(order), kind="stable")
        return {name: values[back] for name, values in joined(batches).items()}

    def _batches(self, slots: int, hops: int) -> list[tuple[slice, slice]]:
        rows = max(1, self.shared.batch // min(hops, self.hops))
        return [
            (slice(row, row + rows), slice(hop, hop + self.hops))
            for row in range(0, slots, rows)
            for hop in range(0, hops, self.hops)
        ]

    def _advance(self, slots: Ints, values: Floats, starts: Ints) -> None:
        """Takes the hops that begin at `starts` [slot, hop]."""
        samples = values.take(starts[:, :1] + np.arange(starts.shape[1] * self.shared.hop), axis=0, mode="clip")
        feed = {SAMPLES: samples, HOPS: np.arange(starts.shape[1]).reshape(-1, 1, 1)}
        index = as_slice(slots) or slots
        results = self.shared.step.run(None, feed | {name: own[index] for name, own in self.states.items()})
        for state, after in zip(self.states.values(), results[len(self.rings) :], strict=True):
            state[index] = after[:, -state.shape[1] :]
        for ring, rows in zip(self.rings.values(), results, strict=False):
            ring.add(slots, rows.reshape(*starts.shape, -1))

    def _answer(self, slots: Ints, numbers: Ints, windows: Windows) -> Outputs:
        shared = self.shared
        feed: dict[str, Floats] = {}
        for merger in self.mergers:
            feed |= merger(slots, numbers.shape[1])
        if shared.needs_window:
            feed[SIGNAL] = np.ascontiguousarray(windows.gather(numbers.ravel()))
        elif shared.takes_signal:  # only for its shape
            feed[SIGNAL] = np.empty((numbers.size, windows.values.shape[1], windows.length), np.float32)
        return dict(zip(shared.outputs, shared.answer.run(shared.outputs, feed), strict=True))


def are_whole(windows: Windows) -> Mask:
    """Which lie inside their stretch and hold no NaN. Readings are held, so only a stretch's opening can."""
    is_inside = (windows.start >= windows.low) & (windows.start + windows.length <= windows.high)
    return is_inside & ~np.isnan(windows.values.take(windows.first, axis=0)).any(axis=1)
