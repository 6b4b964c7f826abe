"""Compare compiled log conditionals with differences of PyMC's own log density."""

import numpy as np

from pymc_dobrushin.graph.model import LoweredModel
from pymc_dobrushin.graph.moves import single_sites
from pymc_dobrushin.updates.evaluator import LogConditional
from tests.log_density import LogDensity


def lowered_state(lowered, density, state):
    return lowered.state_of(density.to_point(state))


def assert_same_log_density(model, count=4, seed=0):
    """The factor graph, evaluated by NumPy, differs from PyMC's logp by one constant."""
    lowered, density, rng = LoweredModel(model), LogDensity(model), np.random.default_rng(seed)
    logp = _in_sampler_coordinates(lowered, density)
    states = density.random_states(count, seed)
    states += [density.nudge(states[-1], name, rng) for name in density.names]
    states = [lowered_state(lowered, density, state) for state in states]
    states = [state for state in states if all(np.isfinite(value).all() for value in state.values())]
    ours, theirs = (np.array([f(state) for state in states]) for f in (lowered.graph.log_density, logp))
    np.testing.assert_allclose(ours - ours[0], theirs - theirs[0], rtol=1e-5, atol=1e-5)
    return lowered, logp, states[count - 1]


def _in_sampler_coordinates(lowered, density):
    """PyMC's logp at a flat state, with the Jacobian of each variable that is held transformed."""
    model, variables = lowered.model, lowered.graph.variables
    start = density.to_point(density.start())
    jacobian = density.log_jacobian([v.name for v in variables if v.transformed])

    def logp(state):
        values = {v.name: state[v].reshape(v.shape).astype(model[v.name].dtype) for v in variables}
        held = {model.rvs_to_values[model[v.name]].name: values[v.name] for v in variables if v.transformed}
        if held:
            raw = density.to_state(start | held)
            values |= {v.name: raw[v.name] for v in variables if v.transformed}
        try:
            return density(values) + (jacobian(start | held) if held else 0)
        except IndexError:  # A latent index has left its support.
            return -np.inf

    return logp


def assert_same_conditionals(model, seed=0):
    """Each site's compiled log conditional changes as PyMC's logp does."""
    lowered, logp, state = assert_same_log_density(model, seed=seed)
    rng, base = np.random.default_rng(seed), logp(state)
    for variable in lowered.graph.variables:
        if variable.simplex or not variable.size:
            continue
        conditional = LogConditional(lowered.graph, single_sites(lowered.graph, variable))
        conditional.load(state)
        for site in rng.permutation(variable.size)[:4]:
            steps = np.array([0, -1, 1, 2]) if variable.discrete else np.r_[0, rng.normal(0, 0.4, 3)]
            values = state[variable][site] + steps
            moved = [np.where(np.arange(variable.size) == site, value, state[variable]) for value in values]
            expected = np.array([logp(state | {variable: value}) for value in moved]) - base
            found = conditional(site, values)
            np.testing.assert_allclose(
                found - found[0], expected, rtol=1e-5, atol=1e-5, err_msg=variable.label(site)
            )
