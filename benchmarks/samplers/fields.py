"""THRML and dwave-samplers, which sample Markov fields of finite sites."""

from time import perf_counter

import networkx as nx
import numpy as np

from benchmarks.case import Case, MarkovField, NoForm, Run
from benchmarks.harness import fill

LEAST_DRAWS = 10
# Each of dwave-samplers' draws restarts from the initial state, so this is also its burn-in.
BURN_IN = 30


def field_of(case: Case) -> MarkovField:
    if case.markov_field is None:
        raise NoForm
    return case.markov_field(case.build()[0])


def thinning(field: MarkovField) -> int:
    """Enough sweeps between draws that recording them costs next to nothing."""
    return max(BURN_IN, 1_000_000 // len(field.unary))


def spin_form(field: MarkovField) -> tuple[np.ndarray, np.ndarray]:
    """The biases and edge weights of the same law on spins of -1 and 1."""
    return np.diff(field.unary)[:, 0] / 2, np.full(len(field.edges), field.coupling / 2)


def colour_classes(field: MarkovField) -> list[np.ndarray]:
    graph = nx.empty_graph(len(field.unary))
    graph.add_edges_from(field.edges.tolist())
    colour = nx.greedy_color(graph, lambda graph, _: graph)  # In site order a grid gets two colours.
    colours = np.array([colour[site] for site in graph])
    return [np.flatnonzero(colours == each) for each in range(colours.max() + 1)]


def run_thrml(case: Case, seconds: float) -> Run:
    field = field_of(case)
    import jax
    import jax.numpy as jnp
    import thrml
    from thrml import models

    (sites, states), classes, sweeps = field.unary.shape, colour_classes(field), thinning(field)
    start = perf_counter()
    nodes = np.array([thrml.SpinNode() if states == 2 else thrml.CategoricalNode() for _ in range(sites)])
    blocks = [thrml.Block(list(nodes[members])) for members in classes]
    everything, ends = [thrml.Block(list(nodes))], [thrml.Block(list(nodes[end])) for end in field.edges.T]
    if states == 2:
        factor, conditional, dtype = models.SpinEBMFactor, models.SpinGibbsConditional(), bool
        unary, pairs = spin_form(field)
    else:
        factor, dtype = models.SquareCategoricalEBMFactor, np.uint8
        conditional = models.CategoricalGibbsConditional(states)
        unary, pairs = field.unary, np.tile(field.coupling * np.eye(states), (len(field.edges), 1, 1))
    factors = [factor(everything, jnp.asarray(unary)), factor(ends, jnp.asarray(pairs))]
    spec = thrml.BlockGibbsSpec(blocks, [])
    program = thrml.FactorSamplingProgram(spec, [conditional] * len(blocks), factors, [])
    schedule = thrml.SamplingSchedule(n_warmup=sweeps, n_samples=1, steps_per_sample=1)

    @jax.jit
    def advance(draw, state):
        key = jax.random.fold_in(jax.random.key(1), draw)
        return [block[0] for block in thrml.sample_states(key, program, schedule, state, [], blocks)]

    state = [jnp.asarray(field.unary.argmax(1)[members].astype(dtype)) for members in classes]
    compiled = advance.lower(0, state).compile()
    setup = perf_counter() - start
    kept = [jax.block_until_ready(compiled(0, state))]
    start = perf_counter()
    while len(kept) <= LEAST_DRAWS or perf_counter() - start < seconds:
        kept.append(jax.block_until_ready(compiled(len(kept), kept[-1])))
    elapsed = perf_counter() - start
    draws = np.array([np.concatenate(state) for state in kept[1:]])[:, np.concatenate(classes).argsort()]
    return Run(setup, elapsed, len(draws) * sweeps, {"z": draws})


def run_dwave(case: Case, seconds: float) -> Run:
    """Simulated annealing held at temperature one, with Gibbs updates in site order."""
    field = field_of(case)
    if field.unary.shape[1] != 2:
        raise NoForm
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    (biases, weights), sweeps = spin_form(field), thinning(field)
    sites, first = range(len(biases)), np.where(biases > 0, 1, -1).astype(np.int8)
    start = perf_counter()
    energy = dimod.BinaryQuadraticModel.from_numpy_vectors(-biases, (*field.edges.T, -weights), 0, "SPIN")
    setup = perf_counter() - start

    def run(draws: int):
        result = SimulatedAnnealingSampler().sample(
            energy,
            num_reads=draws,
            beta_schedule_type="custom",
            beta_schedule=np.ones(sweeps),
            proposal_acceptance_criteria="Gibbs",
            initial_states=(first, sites),
            initial_states_generator="tile",
            seed=1,
        )
        states = result.record.sample[:, np.argsort(list(result.variables))] > 0
        return result.info["timing"]["sampling_ns"] / 1e9, states

    draws, elapsed, states = fill(run, seconds, LEAST_DRAWS, 10_000)
    return Run(setup, elapsed, draws * sweeps, {"z": states})
