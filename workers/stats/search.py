"""Choose which configurations of a variant to time next, from the times of those that have been tried.

A Gaussian process models log time over the configurations' parameters, and the next ones are those with the largest
expected improvement. It is written out here because the libraries that do this would bring SciPy's second BLAS, or
SQLAlchemy, to every host.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from kernelfleet.workers.model.tuning import Config

#: Until this many configurations have been timed, new ones are spread over the space, as there is too little to model.
_SPREAD_OUT = 10
#: The model is fitted to at most this many of the fastest, which bounds its cost.
_MOST_MODELLED = 300
_LENGTH_SCALES = (0.35, 0.7, 1.4, 2.8, 8.0)
#: The variance of what the model leaves unexplained, as a share of the whole.
_NUGGET = 0.01
#: A kernel's best tile can be far better than those beside it, which a smooth model does not expect. So the last
#: ``_EXPLORERS`` picks of a batch must show a new pair of values for two parameters, while there is one, and for them
#: the model's uncertainty is multiplied by ``_OPTIMISM``.
_EXPLORERS, _OPTIMISM = 2, 6.0
#: Only the first parameters are paired, which bounds the cost.
_MOST_PAIRED = 10
_NORMAL = statistics.NormalDist()


class Search:
    """The state of one search. A configuration is identified by its index in ``space``, and 0 is the default."""

    def __init__(self, space: Sequence[Config], hints: Sequence[int] = (), seed: int | None = None) -> None:
        """``hints`` are tried first, such as the winners of the benchmark's other cases."""
        self._points = _coordinates(space)
        self._pairs = _pairs_of_values(space)
        self._hints = list(hints)
        self._rng = np.random.default_rng(seed)
        self._batches: list[dict[int, float]] = []
        self._scales = np.ones(self._points.shape[1])
        self.failed: set[int] = set()
        #: Each timed configuration's *level*: its log time, corrected for drift between batches (see `record`). Only
        #: the differences between levels have meaning.
        self.levels: dict[int, float] = {}

    @property
    def tried(self) -> set[int]:
        return self.failed | self.levels.keys()

    @property
    def ranking(self) -> list[int]:
        """Return the configurations that work, the fastest first."""
        return sorted(self.levels.keys() - self.failed, key=self.levels.__getitem__)

    def record(self, times: Mapping[int, float]) -> None:
        """Take in the times of some configurations that were measured in the same rounds.

        The host's speed drifts between batches. So each time is modelled as its configuration's level plus its batch's
        offset, which the configurations that were in several batches determine.
        """
        logs = {index: math.log(time) for index, time in times.items()}
        if not logs:
            return
        self._batches.append(logs)
        for _ in range(20):
            seen: dict[int, list[float]] = {}
            for batch in self._batches:
                known = [log - self.levels[index] for index, log in batch.items() if index in self.levels]
                offset = statistics.fmean(known) if known else 0.0
                for index, log in batch.items():
                    seen.setdefault(index, []).append(log - offset)
            self.levels = {index: statistics.fmean(log_times) for index, log_times in seen.items()}

    def suggest(self, count: int) -> list[int]:
        """Return up to ``count`` configurations that have not been tried."""
        tried = self.tried
        chosen = [index for index in dict.fromkeys(self._hints) if index not in tried][:count]
        untried = np.setdiff1d(np.arange(len(self._points)), [*tried, *chosen])
        count = min(count - len(chosen), len(untried))
        if len(self.levels) < _SPREAD_OUT:
            return chosen + self._spread_out(untried, [*tried, *chosen], count)
        return chosen + self._most_promising(untried, count)

    def _new_pairs(self, candidates: np.ndarray, taken: Sequence[int]) -> np.ndarray:
        """Count each candidate's pairs of values that none of the ``taken`` configurations has."""
        return np.asarray((~np.isin(self._pairs[candidates], self._pairs[list(taken)])).sum(axis=1))

    def _spread_out(self, untried: np.ndarray, taken: list[int], count: int) -> list[int]:
        """Pick ``count`` configurations that each show as many new pairs of values as can be."""
        chosen: list[int] = []
        for _ in range(count):
            offered = self._rng.permutation(np.setdiff1d(untried, chosen))
            chosen.append(int(offered[self._new_pairs(offered, taken + chosen).argmax()]))
        return chosen

    def _most_promising(self, untried: np.ndarray, count: int) -> list[int]:
        known, scores = self._scores()
        points = self._points[known]
        self._fit_scales(points, scores)
        factor = np.linalg.cholesky(self._covariance(points, points) + _NUGGET * np.eye(len(known)))
        whitened = np.linalg.solve(factor, self._covariance(points, self._points[untried]))
        mean = whitened.T @ np.linalg.solve(factor, scores)
        variance = 1 - (whitened**2).sum(axis=0)
        chosen: list[int] = []
        for _ in range(count):
            deviation = np.sqrt(np.maximum(variance, 1e-12))
            explores = len(chosen) >= max(1, count - _EXPLORERS)
            gain = _expected_improvement(scores.min() - mean, deviation * (_OPTIMISM if explores else 1))
            if explores and (new := self._new_pairs(untried, [*self.tried, *untried[chosen]])).any():
                gain[new == 0] = -1
            gain[chosen] = -1
            chosen.append(best := int(gain.argmax()))
            # Count the pick as measured at its expected time, so that the next one is not its neighbour.
            shared = self._covariance(self._points[untried[[best]]], self._points[untried])[0]
            update = (shared - whitened[:, best] @ whitened) / math.sqrt(max(variance[best], 0) + _NUGGET)
            whitened, variance = np.vstack([whitened, update]), variance - update**2
        return untried[chosen].tolist()

    def _scores(self) -> tuple[list[int], np.ndarray]:
        """Return the configurations to model, and their standardised times. A failure counts as the slowest.

        Slow times are compressed, so that the model concentrates on the differences among the fast ones.
        """
        ranking = self.ranking
        best, worst = self.levels[ranking[0]], self.levels[ranking[-1]]
        known = (ranking + sorted(self.failed))[:_MOST_MODELLED]
        losses = np.array([worst if index in self.failed else self.levels[index] for index in known]) - best
        scores = np.log(losses + max(0.02, float(np.median(losses))))
        return known, (scores - scores.mean()) / (scores.std() or 1)

    def _fit_scales(self, points: np.ndarray, scores: np.ndarray) -> None:
        """Choose each parameter's length scale in turn, by the likelihood of the scores and a weak prior."""

        def misfit() -> float:
            factor = np.linalg.cholesky(self._covariance(points, points) + _NUGGET * np.eye(len(points)))
            squares = float((np.linalg.solve(factor, scores) ** 2).sum())
            prior = float((np.log(self._scales) ** 2).sum()) / 2
            return len(points) / 2 * math.log(squares + 1e-9) + float(np.log(factor.diagonal()).sum()) + prior

        for axis in self._rng.permutation(len(self._scales))[:8]:
            misfits = {}
            for scale in _LENGTH_SCALES:
                self._scales[axis] = scale
                misfits[scale] = misfit()
            self._scales[axis] = min(misfits, key=misfits.__getitem__)

    def _covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the Matérn 3/2 covariance between two sets of points."""
        first, second = first / self._scales, second / self._scales
        squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
        distance = np.sqrt(3 * np.maximum(squares, 0))
        return np.asarray((1 + distance) * np.exp(-distance))


def _expected_improvement(lead: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return the expected gain over the best score, given each prediction's ``lead`` on it and standard deviation."""
    z = lead / deviation
    below = np.array([_NORMAL.cdf(value) for value in z.tolist()])
    return np.asarray(lead * below + deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))


def _pairs_of_values(space: Sequence[Config]) -> np.ndarray:
    """Give each configuration a number for each two parameters, which stands for both of their values."""
    numbers: dict[object, int] = {}
    names = list(dict.fromkeys(name for config in space for name in config))[:_MOST_PAIRED]
    pairs = list(itertools.combinations_with_replacement(names, 2))
    keys = ([(pair, config.get(pair[0]), config.get(pair[1])) for pair in pairs] for config in space)
    return np.array([[numbers.setdefault(key, len(numbers)) for key in row] for row in keys], int)


def _coordinates(space: Sequence[Config]) -> np.ndarray:
    """Place each configuration in a unit cube: a number by its rank, and text with an axis for each of its values."""
    columns = []
    for name in dict.fromkeys(name for config in space for name in config):
        values = [config.get(name, "") for config in space]
        if any(isinstance(value, str) for value in values):
            texts = np.array(list(map(str, values)))
            columns += [(texts == text) / math.sqrt(2) for text in np.unique(texts)[:100]]
        else:
            ranks = np.unique(np.array(values, float), return_inverse=True)[1]
            columns.append(ranks / max(1, ranks.max()))
    return np.column_stack(columns or [np.zeros(len(space))])
