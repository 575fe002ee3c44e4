"""`fit` against general samplers and against the diffusion-model packages."""

from functools import partial

import numpy as np
import peers
from measure import assert_same_posterior, assert_within, effective_size, race, timed, times_in_turn
from scipy import stats
from studies import PLAIN, SUBJECT, plain_trials, post_error_study, subject_trials

from ruletask import DDM, GaussianBAT, fit

quiet_fit = partial(fit, cores=1, progress=False)


def time_per_effective_draw(run, size_of, seeds):
    """For each seed, after one run to warm up."""
    run(0)
    runs = [timed(partial(run, seed)) for seed in seeds]
    return [seconds / size_of(result) for seconds, result in runs], runs[0][1]


def subject_fit(quick):
    seeds = range(1, 2 if quick else 6)
    # Which setting is quicker depends on the data, so both are run and the better one counts.
    goals_and_samplers = [
        (
            2,
            {
                "NumPyro NUTS, diagonal mass": peers.numpyro_sampler,
                "NumPyro NUTS, dense mass": partial(peers.numpyro_sampler, dense_mass=True),
            },
        ),
        (
            15,
            {
                "emcee, differential evolution": peers.emcee_sampler,
                "emcee, stretch move": partial(peers.emcee_sampler, move="StretchMove"),
            },
        ),
    ]

    def compare(size):
        trials = subject_trials(size)

        def summary(seed):
            found = quiet_fit(GaussianBAT(), trials, seed=seed, **SUBJECT).summary()
            return found[found["parameter"] != "step"]

        ours, found = time_per_effective_draw(summary, lambda found: found["ess"].min(), seeds)
        for goal, samplers in goals_and_samplers:
            runs = {
                name: time_per_effective_draw(sampler(trials), effective_size, seeds)
                for name, sampler in samplers.items()
            }
            name, (theirs, draws) = min(runs.items(), key=lambda run: np.median(run[1][0]))
            assert_same_posterior(found, draws)
            work = f"`fit`: effective draws, FA's subject model, {size:,} trials"
            yield race(work, name, ours, theirs, goal, per_second=True)

    yield from compare(70)
    if not quick:
        yield from compare(1000)


def assert_same_estimate(result, estimate, what):
    """A peer's (drift, half-width, t0) against our posterior of the plain diffusion model."""
    draws = (result.draws()[["v", "a", "t0"]] * [1, 0.5, 1]).to_numpy().T
    # A mode, or a mean under other priors, is not our mean, but with 1,000 trials it is well within
    # a posterior SD of it. PyDDM's t0 also moves in steps of 5 ms.
    assert_within(estimate - draws.mean(axis=1), draws.std(axis=1) + np.array([0, 0, 0.005]), what)


def plain_fit(quick):
    trials = plain_trials()
    ours = partial(quiet_fit, DDM("none"), trials, seed=1, **PLAIN)
    work = "`fit`: posterior and evidence, plain diffusion model, 1,000 trials"
    for method, name in {"differential_evolution": "default search", "simplex": "simplex"}.items():
        theirs = partial(peers.pyddm_fit, trials, method)
        assert_same_estimate(ours(), theirs(), f"PyDDM's {name}")
        times = times_in_turn(ours, theirs, rounds=1 if quick else 5)
        yield race(work, f"PyDDM's point estimate, {name}", *times, 2)


def post_error_options(covariate):
    """Priors that are normal on the scales on which HSSM's regression is linear."""
    priors = {
        name: stats.norm(mean, sd)
        if name in ("v", "delay")
        else stats.lognorm(sd, scale=np.exp(mean))
        for name, (mean, sd) in peers.LINKED_PRIORS.items()
        if ":" not in name
    }
    vary = {"v": "condition"}
    if covariate:
        vary["a"], priors["a:theta"] = "~ theta", stats.norm(*peers.LINKED_PRIORS["a:theta"])
    fixed = PLAIN["fixed"] | {"persistence": 0}
    return dict(vary=vary, priors=priors, fixed=fixed, hierarchical=True, draws=500)


def group_fit(quick, covariate=False):
    subjects, size, seeds = (6, 100, [1]) if quick else (30, 400, range(1, 6))
    trials, options = post_error_study(subjects, size, covariate), post_error_options(covariate)
    quiet_fit(DDM(), trials[: 2 * size], **options)
    sample = peers.hssm_group_sampler(trials, covariate)
    # HSSM compiles anew for every run. A run of almost no steps prices that, and it is taken off.
    compiling = min(timed(partial(sample, 2, 2, 1))[0] for _ in range(2))
    ours, to_400, to_ours = [], [], []
    for seed in seeds:
        seconds, result = timed(partial(quiet_fit, DDM(), trials, seed=seed, **options))
        assert not result.unconverged, result.shortfall()
        ours.append(seconds)
        seconds, means = timed(partial(sample, 300, 1000, seed))
        draws = np.stack(list(means.values()), axis=-1)
        found = result.group_summary().query("statistic == 'mean'").set_index("parameter")
        assert_same_posterior(found.loc[list(means)], draws)
        assert seconds > compiling, "HSSM's sampling was too short to tell from its compiling."
        # The warm-up is paid once; only the draws have to grow to reach the ESS.
        for times, ess in (to_400, 400), (to_ours, found.loc[list(means), "ess"].min()):
            times.append((seconds - compiling) * (300 + 1000 * ess / effective_size(draws)) / 1300)
    work = f"`fit`: hierarchical post-error `DDM`, {subjects} × {size} trials"
    work += ", with a covariate" * covariate
    peer = f"HSSM, less {compiling:.0f} s of compiling"
    yield race(work, f"{peer}, to an ESS of 400", ours, to_400, 5 if covariate else 10)
    yield race(work, f"{peer}, to the ESS that we reach", ours, to_ours)


group_fit_with_covariate = partial(group_fit, covariate=True)
