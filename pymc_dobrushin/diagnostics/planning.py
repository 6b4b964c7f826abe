"""Questions about the sweep itself: its influence matrix, its mixing time, and how long to run it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy import sparse

from pymc_dobrushin.diagnostics import assessment
from pymc_dobrushin.diagnostics.analysis import Analysis, Estimate, plan_for
from pymc_dobrushin.diagnostics.assessment import Run
from pymc_dobrushin.diagnostics.estimates.pilot import other_mode
from pymc_dobrushin.diagnostics.quantities import Part, Quantities
from pymc_dobrushin.diagnostics.request import as_names, check_evidence, failure_level
from pymc_dobrushin.diagnostics.sampled import Sampled
from pymc_dobrushin.proofs.record import Constants
from pymc_dobrushin.proofs.slopes import Differences
from pymc_dobrushin.settings import whole_number
from pymc_dobrushin.theory.coefficients import Influence
from pymc_dobrushin.theory.coupling import coupled_distances

_MAX_SWEEPS = 1_000_000
_MAX_DRAWS = 2**50
_MARGIN = 4.0  # the first kept draw will be random; planning allows for one this many deviations out


class NoBoundError(ValueError):
    """No result covers this model and sweep. The message says why, and what to try."""


def influence(
    idata: xr.DataTree | None = None,
    *,
    p: int = 2,
    evidence: str = "auto",
    model: pm.Model | None = None,
    step: Any = None,
) -> Influence:
    """Dobrushin's matrix: how far each site's conditional law moves when another site moves.

    Parameters
    ----------
    idata : DataTree, optional
        A trace, whose sites are then analysed. With neither this nor `step`, each scalar is a site.
    p : {1, 2}, default 2
        The order of the Wasserstein distance. Theorem 3.1 uses 2, and the resolvent bound 1.
    evidence : {"auto", "certified", "estimated"}
        "auto" returns the proved matrix, unless it is infinite or only the estimate gives a bound.
    model : Model, optional
        The model, if not that of the ``with`` block.
    step : SystematicGibbs, optional
        A step, whose sites are then analysed.

    Returns
    -------
    Influence

    Raises
    ------
    NoBoundError
        If the trace does not belong to the model, or the model is too large to analyse.
    """
    if p not in (1, 2):
        raise ValueError(f"`p` must be 1 or 2, not {p!r}.")
    check_evidence(evidence)
    if idata is None:
        analysis, run = Analysis(plan_for(model, step, blocks=None)), Run(0, 0, None, None)
        refusal = analysis.refusal
    else:
        sampled = Sampled(idata, model, step)
        analysis, refusal, run = _required(sampled.analysis), sampled.refusal, sampled.run
    proved, estimate = analysis.certified, None
    is_enough = not isinstance(proved, str) and (
        proved.first.resolvent.usable.all() or bool(analysis.gaussian)
    )
    if evidence == "estimated" and analysis.scan.finite.all():
        raise NoBoundError(f"No estimate: {assessment.FINITE}")
    if evidence == "estimated" or (evidence == "auto" and not is_enough and not analysis.scan.finite.all()):
        estimate = analysis.estimated(run.known_states())
        if evidence == "auto" and not isinstance(proved, str):
            is_finite = np.isfinite([proved.first.r_inf, proved.first.constants.max()]).all()
            if isinstance(estimate, str) or (
                is_finite and not estimate.constants.first.resolvent.usable.all()
            ):
                estimate = None
    chosen = _required(proved) if estimate is None else _required(estimate).constants
    if isinstance(estimate, Estimate) and estimate.split.any():
        refusal = refusal or other_mode(estimate.relabelled)
    return _with_verdict(analysis, chosen, p, refusal)


def _required[T](found: T | str) -> T:
    if isinstance(found, str):
        raise NoBoundError(f"No bound: {found}")
    return found


def _with_verdict(analysis: Analysis, constants: Constants, p: int, refusal: str) -> Influence:
    first, usable = constants.first, constants.first.resolvent.usable
    holds = {
        "gaussian": constants.evidence == "certified" and bool(analysis.gaussian),
        "resolvent": usable.all(),
        "theorem31": np.isfinite(constants.norm),
        "remark33": usable.all() and first.standardized().r_1 < 0.5,
    }
    methods = () if refusal else tuple(method for method, applies in holds.items() if applies)
    if methods:
        verdict = f"Bounds are {constants.evidence}, by {', '.join(methods)}."
    else:
        scope = " for some sites" if usable.any() and not usable.all() else ""
        verdict = f"No bound{scope}: {refusal or constants.obstacle}"
    found = (first, constants.second)[p - 1]
    is_unknown = not np.isfinite(first.r_inf) and not np.isfinite(first.constants).any()
    return replace(found, verdict=verdict, methods=methods, evidence="none" if is_unknown else found.evidence)


def _prepared(model: Any, step: Any, var_names: Any) -> tuple[Analysis, list[Part]]:
    analysis = Analysis(plan_for(model, step))
    lowered = analysis.plan.lowered
    names = as_names(var_names) or [rv.name for rv in lowered.model.free_RVs]
    if unknown := [name for name in names if name not in {v.name for v in lowered.model.unobserved_RVs}]:
        raise KeyError(
            f"`var_names` names {unknown}, which are not free variables or Deterministics of the model."
        )
    _required(analysis.refusal or None)
    tensors = [lowered.lower(lowered.model[name]) for name in names]
    return analysis, [Part([(tensor.flat, tensor.size)]) for tensor in tensors if tensor.size]


def _check_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"`{name}` must be a positive number, not {value!r}.")


def draws_needed(
    tolerance: float,
    *,
    var_names: str | Sequence[str] | None = None,
    chains: int = 4,
    confidence: float = 0.95,
    evidence: str = "auto",
    initvals: dict | None = None,
    model: pm.Model | None = None,
    step: Any = None,
) -> int:
    """The draws per chain after which each mean is within `tolerance` of the true one.

    Parameters
    ----------
    tolerance : float
        The absolute error allowed in each element of `var_names`.
    var_names : str or list of str, optional
        Free variables or Deterministics; by default all free variables.
    chains : int, default 4
    confidence, evidence
        As in `summary`. Pass ``evidence="certified"`` to rule out an estimate.
    initvals : dict, optional
        The start of a run with no tuning. Without it, a certified answer is for the model's own start, and
        an estimated one for chains that tuning has brought to the posterior.
    model, step
        As in `summary`. Without a step, the answer is for a default one.

    Returns
    -------
    int

    Raises
    ------
    NoBoundError
        If some element has no bound.
    """
    _check_positive("tolerance", tolerance)
    chains, level = whole_number("chains", chains, 1), failure_level(confidence)
    check_evidence(evidence)
    analysis, parts = _prepared(model, step, var_names)
    quantities = Quantities(analysis.scan, parts)
    run = Run(chains, 1, analysis.plan.settings.sweeps, analysis.start(initvals)[None], margin=_MARGIN)
    missing, why = np.ones(quantities.size, bool), assessment.FINITE
    needed = 1
    for kind in assessment.KINDS if evidence == "auto" else [evidence]:
        if not missing.any() or (kind == "estimated" and analysis.scan.finite.all()):
            break
        found = (
            analysis.certified
            if kind == "certified"
            else analysis.estimated(run.starts if initvals else None)
        )
        if isinstance(found, str):
            why = found
            continue
        if isinstance(found, Estimate) and found.split.any():
            why = other_mode(found.relabelled)
            continue
        if isinstance(found, Estimate) and not initvals:
            run = replace(run, starts=found.typical[None])
        constants = found.constants if isinstance(found, Estimate) else found
        widths = assessment.half_widths(analysis, constants, quantities, run, level)
        covered = missing & np.isfinite(widths(chains, 1)).any(axis=(0, 1))
        needed, missing = max(needed, _least_draws(widths, chains, covered, tolerance)), missing & ~covered
        if missing.any():
            why = assessment.reasons(analysis, constants, quantities, run)[missing][0]
    _required(why if missing.any() else None)
    return needed


def _least_draws(widths: Any, chains: int, rows: np.ndarray, tolerance: float) -> int:
    def is_enough(draws: int) -> bool:
        return bool((np.fmin.reduce(widths(chains, draws).sum(axis=0))[rows] <= tolerance).all())

    most = 1
    while not is_enough(most):
        if (most := 2 * most) > _MAX_DRAWS:
            raise ValueError(f"A `tolerance` of {tolerance} would take over {_MAX_DRAWS:.0e} draws.")
    return bisect_left(range(most), True, lo=most // 2 + 1, hi=most, key=is_enough) if most > 1 else 1


def mixing_time(
    eps: float = 0.25,
    *,
    var_names: str | Sequence[str] | None = None,
    initvals: dict | None = None,
    model: pm.Model | None = None,
    step: Any = None,
) -> int:
    """A proved number of sweeps after which the chain's law is within `eps` of the posterior.

    If `var_names` depend on finite sites alone, the distance is total variation, and in a finite model
    it holds from any start. Otherwise it is W_2 under the Euclidean norm in the variables' own units, or,
    in a model with discrete sites too, W_1 under the sum of absolute differences.

    Parameters
    ----------
    eps : float, default 0.25
    var_names : str or list of str, optional
        The variables whose joint law is meant; by default all free variables.
    initvals : dict, optional
        The start, if not the model's.
    model, step
        As in `summary`. Without a step, the answer is for a default one.

    Returns
    -------
    int
        Sweeps, not draws: divide by the step's `sweeps` to get `tune`.

    Raises
    ------
    NoBoundError
        If the influence matrix proves nothing.
    """
    _check_positive("eps", eps)
    analysis, parts = _prepared(model, step, var_names)
    for sweeps, distance in enumerate(islice(_distances(analysis, parts, initvals), _MAX_SWEEPS)):
        if distance <= eps:
            return sweeps
    raise NoBoundError(f"No bound: the proved distance is still above {eps} after {_MAX_SWEEPS:,} sweeps.")


def _distances(analysis: Analysis, parts: list[Part], initvals: Any) -> Iterator[float]:
    scan, constants = analysis.scan, _required(analysis.certified)
    differences = Differences(scan, constants.box)
    slopes = [differences.of(*part.exprs[0]) for part in parts]
    start = None if scan.finite.all() else analysis.start(initvals)[None]
    if analysis.gaussian and start is not None and all(s.is_exact.all() for s in slopes):
        return analysis.gaussian.distances(sparse.vstack([s.low for s in slopes], format="csr"), start[0])
    lipschitz = sparse.vstack([constants.metric.gather(s) for s in slopes], format="csr")
    used = lipschitz.sum(axis=0) > 0
    _required(None if constants.first.resolvent.usable[used].all() else constants.obstacle)
    switches = scan.switching[used].all()
    _required(None if switches or np.isfinite(lipschitz.data).all() else assessment.NO_CONSTANT)
    p = 2 if scan.continuous.all() and constants.second.resolvent.usable[used].all() else 1
    matrix = (constants.first, constants.second)[p - 1]
    distance = np.where(matrix.resolvent.usable, constants.distances(start)[p - 1][:, 0] * matrix.units, 0.0)
    return (
        float(now[used].sum() if switches else np.linalg.norm(lipschitz @ now, p))
        for now in coupled_distances(matrix, distance)
    )
