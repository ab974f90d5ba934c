"""Predict a test's time on a machine from llama-bench's times for other models there.

A time is taken to be a sum of five costs: for each node of the graph, each byte of weights, each flop of the products,
each activation that goes into or out of a product, and each flop of attention. A few small models cannot fix all five.
So many plausible sets of costs are tried, and each counts by how well it explains the machine's times. What a set
leaves unexplained carries over to the prediction, most of all from the models and tests that are most like it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelfleet.kernels.models.model import Model
from kernelfleet.kernels.models.steps import Attention, Product, TokenTest, operations

#: One test of one model.
Workload = tuple[Model, TokenTest]
FEWEST_MODELS = 2
_DRAWS = 1_000
#: The degrees of freedom of the errors' t distribution. Few, since some machines are far noisier than the rest.
_FREEDOM = 4
#: Tests whose lengths differ by this much on the log scale have errors that are 37% alike.
_TEST_REACH = 2
#: The variance of a machine's overall speed. It is large, since nothing is assumed about that.
_ANY_SPEED = 100
#: The range widens by this much, on the log scale, if none of the work is of a weight type that a known model has.
_OTHER_WORK_REACH = 0.6
#: The sum of costs holds less well far from the known models. The range widens by this share of the log size ratio.
_REACH_PER_DISTANCE = 0.08
#: With only the fewest models the costs cannot be told apart, and the range is this much wider. It is by ``is_prompt``.
_FEWEST_WIDENING = {False: 1.3, True: 1.7}


class _Prior(NamedTuple):
    """What is assumed before a machine's times are seen. Every number is on the log scale."""

    #: The five costs, over that of a flop, and how much each varies between machines.
    costs: tuple[float, ...]
    spreads: tuple[float, ...]
    #: What the sum leaves unexplained, that belongs to: a model, a model's test, a test, and one measurement.
    of_model: float
    of_pair: float
    of_test: float
    of_noise: float
    #: Models whose sizes differ by this much have errors that are 37% alike.
    size_reach: float
    #: Errors grow as this power of how many times smaller a model is than the largest known one.
    smallness: float
    #: The half width of the range, in standard deviations.
    width: float


#: By whether the work is on a GPU, and whether it is a prompt. docs/models.md says how these were chosen.
_PRIORS = {
    (False, False): _Prior((11.5, 1.5, 0, 5.5, 1.5), (2.5, 5, 0, 1.5, 2.5), 0.15, 0.02, 0.07, 0.24, 6, 0.4, 1.0),
    (False, True): _Prior((12, 3, 0, 4, 3), (2.5, 2.5, 0, 2, 1.5), 0.11, 0.04, 0.07, 0.03, 8, 0.6, 1.5),
    (True, False): _Prior((12.5, 1.5, 0, 5.5, 0.5), (2.5, 5.5, 0, 1.5, 2), 0.11, 0.04, 0.2, 0.01, 0.5, 0.3, 1.8),
    (True, True): _Prior((12, 1, 0, 5, 3.5), (3.5, 2, 0, 0.5, 0.5), 0.11, 0.05, 0.14, 0.01, 6, 0.8, 1.0),
}


class FittedTime(NamedTuple):
    ns: float
    #: How far the truth may lie from that, on the log scale.
    reach: float


class Fitter:
    """Predicts for many machines at once. It keeps what it has worked out about each workload."""

    def __init__(self) -> None:
        self._work: dict[Workload, tuple[np.ndarray, dict[object, float]]] = {}
        self._draws = np.random.default_rng(0).standard_normal((_DRAWS, 5))

    def predict(self, target: Workload, machines: Sequence[Mapping[Workload, float]], on_gpu: bool) -> list[FittedTime]:
        """``machines`` holds the nanoseconds that each took for some tests of the target's kind, of other models."""
        alike = defaultdict(list)
        for place, times in enumerate(machines):
            alike[frozenset(times)].append(place)
        found = {}
        for places in alike.values():
            known = list(machines[places[0]])
            logs = np.log([[machines[place][workload] for workload in known] for place in places])
            means, reaches = self._posterior(_PRIORS[on_gpu, target[1].is_prompt], known, target, logs)
            if len({model for model, _ in known}) == FEWEST_MODELS:
                reaches *= _FEWEST_WIDENING[target[1].is_prompt]
            distant = _REACH_PER_DISTANCE * min(abs(math.log(target[0].bytes / model.bytes)) for model, _ in known)
            unfamiliar = _OTHER_WORK_REACH * self._unfamiliar_share(target, known)
            for place, mean, reach in zip(places, means, reaches, strict=True):
                found[place] = FittedTime(math.exp(mean), math.hypot(reach, unfamiliar, distant))
        return [found[place] for place in range(len(machines))]

    def _posterior(
        self, prior: _Prior, known: list[Workload], target: Workload, logs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's expected log time and its reach, for each row of ``logs``."""
        costs = np.exp(np.array(prior.costs) + self._draws * prior.spreads)
        sums = np.log(costs @ np.array([self._work_of(workload)[0] for workload in (*known, target)]).T)
        sums -= sums[:, :-1].mean(axis=1, keepdims=True)
        speeds = logs.mean(axis=1)
        logs, of_known = logs - speeds[:, None], sums[:, :-1]
        covariance = _covariance(prior, [*known, target])
        precision = np.linalg.inv(covariance[:-1, :-1])
        carried = precision @ covariance[:-1, -1]
        misfits = (logs @ precision * logs).sum(axis=1)[:, None] - 2 * logs @ precision @ of_known.T
        misfits += (of_known @ precision * of_known).sum(axis=1)
        weights = ((_FREEDOM + misfits) / (_FREEDOM + misfits.min(axis=1, keepdims=True))) ** (
            -(_FREEDOM + len(known)) / 2
        )
        weights /= weights.sum(axis=1, keepdims=True)
        answers = sums[:, -1] - of_known @ carried
        means = weights @ answers
        noisiness = (_FREEDOM + (weights * misfits).sum(axis=1)) / (_FREEDOM + len(known) - 1)
        variances = weights @ answers**2 - means**2 + noisiness * (covariance[-1, -1] - carried @ covariance[:-1, -1])
        return speeds + logs @ carried + means, prior.width * np.sqrt(variances)

    def _unfamiliar_share(self, target: Workload, known: Sequence[Workload]) -> float:
        """Return the share of the target's products whose weight type the most similar known model lacks."""
        wanted = self._work_of(target)[1]
        mixes = (self._work_of(workload)[1] for workload in known)
        return 1 - max(sum(min(share, mix.get(kind, 0)) for kind, share in wanted.items()) for mix in mixes)

    def _work_of(self, workload: Workload) -> tuple[np.ndarray, dict[object, float]]:
        """Return how much there is of each of the five costs, and each weight type's share of the products."""
        if workload not in self._work:
            amounts, kinds = np.zeros(5), Counter[object]()
            for (_, op), count in operations(*workload).items():
                if isinstance(op, Product):
                    amounts += count * np.array([1, op.bytes, op.flops, op.t * op.used * (op.k + op.n), 0])
                    kinds[op.kind, bool(op.experts)] += int(count * op.flops)
                else:
                    amounts += count * np.array([1, 0, 0, 0, op.flops * isinstance(op, Attention)])
            self._work[workload] = amounts, {kind: flops / kinds.total() for kind, flops in kinds.items()}
        return self._work[workload]


def _covariance(prior: _Prior, workloads: Sequence[Workload]) -> np.ndarray:
    """Return the covariance of what the sum of costs leaves unexplained. The last workload is the target."""
    sizes, lengths = np.log([(model.bytes, test.context) for model, test in workloads]).T
    alike_models = np.exp(-abs(sizes[:, None] - sizes) / prior.size_reach)
    alike_tests = np.exp(-abs(lengths[:, None] - lengths) / _TEST_REACH)
    scales = np.exp(prior.smallness * np.maximum(0, sizes[:-1].max() - sizes))
    own = alike_models * (prior.of_model**2 + prior.of_pair**2 * alike_tests) + prior.of_noise**2 * np.eye(len(sizes))
    return np.asarray(np.outer(scales, scales) * own + prior.of_test**2 * alike_tests + _ANY_SPEED)
