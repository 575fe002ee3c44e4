"""The peers' fits, each with the quickest settings that we found.

Nothing here imports ruletask, and each peer is imported where it is used, so that a new process
pays for its own library alone.
"""

import logging
import math

import numpy as np

RT_SD = 0.2
# FA's uniform priors on memory in each session, 1 − β[1], 1 − β[0] and the slope.
LOWEST, WIDTH = np.array([0, 0, 0.06, 0, 0.31]), np.array([1, 1, 0.04, 0.001, 0.11])


def unit_noise(z, drift):
    """Our threshold and drift as a peer's drift and half-width."""
    return (drift / 2) ** 0.5, z / (2 * drift) ** 0.5


def by_session(trials):
    """RTs and outcomes of two equally long sessions, each of shape (2, trials)."""
    return (trials[name].to_numpy(float).reshape(2, -1) for name in ["rt", "correct"])


def subject_parameters(free):
    """Unbounded draws as memory in each session, β[1], β[0] and the slope."""
    values = LOWEST + WIDTH / (1 + np.exp(-np.asarray(free, dtype=float)))
    values[..., 2:4] = 1 - values[..., 2:4]
    return values


def numpyro_sampler(trials, *, dense_mass=False):
    """A function from a seed to 4,000 draws of FA's subject model. Its first call compiles."""
    import jax
    import jax.numpy as jnp
    from numpyro.infer import MCMC, NUTS

    rt, correct = by_session(trials)

    def step(high, weights):
        to_low, to_high = (1 - high) * weights[:, 0] + high * weights[:, 1]
        return to_high / (to_low + to_high), to_low + to_high

    def potential(free):
        values = LOWEST + WIDTH * jax.nn.sigmoid(free)
        memory, slip, slope = values[:2, None], values[2:4, None, None], values[4]
        agrees = jnp.where(correct > 0, memory, 1 - memory)
        log_rt = -0.5 * ((rt - slope * jnp.log((1 - slip) / slip)) / RT_SD) ** 2
        top = jax.lax.stop_gradient(log_rt.max(axis=0))
        density = jnp.exp(jnp.maximum(log_rt - top, -30))  # The floor keeps 32-bit floats normal.
        weights = jnp.stack([density * (1 - slip) * agrees, density * slip * (1 - agrees)])
        _, totals = jax.lax.scan(step, jnp.zeros(2), jnp.moveaxis(weights, -1, 0))
        log_prior = jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)
        return -jnp.log(totals).sum() - top.sum() - log_prior.sum()

    @jax.jit
    def run(key):
        # One long chain pays for one warm-up.
        kernel = NUTS(potential_fn=potential, dense_mass=dense_mass)
        mcmc = MCMC(kernel, num_warmup=300, num_samples=4000, progress_bar=False)
        mcmc.run(key, init_params=jnp.zeros(5))
        return mcmc.get_samples(group_by_chain=True)

    return lambda seed: subject_parameters(run(jax.random.key(seed)))


def _log_posterior(free, rt, correct):
    """FA's subject model, up to a constant, for each row of `free`. It is compiled by numba."""
    result = np.zeros(len(free))
    for row in range(len(free)):
        share = 1 / (1 + np.exp(-free[row]))
        values = LOWEST + WIDTH * share
        slip_low, slip_high, slope = values[2:]
        mean_low = slope * math.log((1 - slip_low) / slip_low)
        mean_high = slope * math.log((1 - slip_high) / slip_high)
        total = np.log(share * (1 - share)).sum()
        for session in range(2):
            low, high = 1.0, 0.0
            for t in range(rt.shape[1]):
                log_low = -0.5 * ((rt[session, t] - mean_low) / RT_SD) ** 2
                log_high = -0.5 * ((rt[session, t] - mean_high) / RT_SD) ** 2
                high *= math.exp(log_high - log_low)
                agrees = values[session] if correct[session, t] else 1 - values[session]
                slipped = low * slip_low + high * slip_high
                low, high = (low + high - slipped) * agrees, slipped * (1 - agrees)
                total, scale = total + log_low, low + high
                if not 1e-100 < scale < 1e100:
                    low, high, total = low / scale, high / scale, total + math.log(scale)
            total += math.log(low + high)
        result[row] = -np.inf if math.isnan(total) else total
    return result


def emcee_sampler(trials, *, move="DEMove"):
    """As `numpyro_sampler`, with all walkers passed at once to a compiled likelihood."""
    import emcee
    import numba

    log_posterior = numba.njit(_log_posterior, error_model="numpy")
    data, walkers = tuple(by_session(trials)), 128

    def run(seed):
        rng = np.random.RandomState(seed)
        start = emcee.State(rng.standard_normal((walkers, 5)), random_state=rng.get_state())
        sampler = emcee.EnsembleSampler(
            walkers, 5, log_posterior, args=data, vectorize=True, moves=getattr(emcee.moves, move)()
        )
        sampler.run_mcmc(start, 3000)
        return subject_parameters(sampler.get_chain(discard=600).swapaxes(0, 1))

    return run


def pyddm_fit(trials, method):
    """Maximum-likelihood (drift, half-width, t0) in unit-noise terms, on PyDDM's default grid."""
    import pyddm

    pyddm.set_log_level(logging.ERROR)
    np.random.seed(1)  # noqa: NPY002 (PyDDM draws its starting points from the global state)
    rt, correct = trials["rt"].to_numpy(), trials["correct"].to_numpy(bool)
    model = pyddm.gddm(
        drift="v",
        bound="b",
        nondecision="t0",
        mixture_coef=0,
        T_dur=math.ceil(10 * rt.max()) / 10,
        parameters={"v": (0.1, 5), "b": (0.2, 2), "t0": (0, rt.min())},
    )
    model.fit(pyddm.Sample(rt[correct], rt[~correct]), fitting_method=method, verbose=False)
    return np.array(model.get_model_parameters(), dtype=float)


def _hssm_and_data(trials):
    import hssm

    logging.disable(logging.WARNING)
    hssm.set_floatX("float32")
    response = np.where(trials["correct"], 1, -1)
    return hssm, trials.filter(["subject", "rt", "theta"]).assign(response=response)


def _hssm_sample(model, tune, draws, seed=1):
    """nutpie on JAX is quicker than on numba, and than NumPyro. Jitter would put t0 past an RT."""
    return model.sample(
        sampler="nutpie",
        compile_kwargs={"backend": "jax", "gradient_backend": "jax", "jitter_rvs": set()},
        target_accept=0.65,
        chains=1,
        cores=1,
        tune=tune,
        draws=draws,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
        idata_kwargs={"log_likelihood": False},
    ).posterior


def hssm_fit(trials):
    """Posterior means of one subject's (drift, half-width, t0), under HSSM's own priors."""
    hssm, data = _hssm_and_data(trials)
    posterior = _hssm_sample(hssm.HSSM(data, z=0.5, p_outlier=None), 300, 1000)
    return np.array([posterior[name].mean() for name in "vat"])


# Both sides' priors: the mean and SD of a normal, on the log scale but for v, delay and a:theta.
LINKED_PRIORS = {
    "v": (1.5, 1.5),
    "a": (math.log(1.8), 0.7),
    "t0": (math.log(0.3), 0.6),
    "a_factor": (0.0, 0.3),
    "v_factor": (0.0, 0.5),
    "delay": (0.0, 0.05),
    "a:theta": (0.0, 0.2),
}


def hssm_group_sampler(trials, covariate):
    """Our model as a regression on the last outcome, over HSSM's own analytical likelihood.

    The function returned takes the numbers of warm-up steps and draws, and a seed. It gives
    (chain, draw) draws of each population mean, by our name for it.
    """
    hssm, data = _hssm_and_data(trials)
    import pytensor.tensor as pt
    from hssm.likelihoods.analytical import logp_ddm

    data["after"] = (data.groupby("subject")["response"].shift() == -1).astype(float)
    data["side"] = trials["condition"] - 0.5

    def log_likelihood(data, drift, gain, width, start, pause):
        v, half_width, t = drift * pt.exp(gain), pt.exp(width) / 2, pt.exp(start) + pause
        # Five terms of each series, in place of the default twenty, exhaust 32-bit floats.
        return logp_ddm(data, v, half_width, 0.5, t, err=1e-7, k_terms=5)

    # Two conditions' drifts are stated by their mean and difference, which suits NUTS best.
    mean, sd = LINKED_PRIORS["v"]
    priors = {name: (*prior, 0.35 * prior[1]) for name, prior in LINKED_PRIORS.items()}
    priors["v"] = mean, sd / 2**0.5, sd * (0.35**2 + 0.2**2 / 2) ** 0.5
    priors["difference"] = 0.0, sd * 2**0.5, sd * 0.2 * 2**0.5
    terms = {
        "drift": {"1": "v", "side": "difference"},
        "gain": {"after": "v_factor"},
        "width": {"1": "a", "after": "a_factor"} | ({"theta": "a:theta"} if covariate else {}),
        "start": {"1": "t0"},
        "pause": {"after": "delay"},
    }

    # NUTS does best with the centred form, but for the changes, which few trials measure.
    def is_centred(term):
        return term != "after"

    def regression(name, parts):
        summands, prior = ["0"], {}
        for term, ours in parts.items():
            mean, sd, spread = priors[ours]
            centre = {"name": "Normal", "mu": mean, "sigma": sd}
            sigma = {"name": "LogNormal", "mu": math.log(spread), "sigma": 0.5}
            people = {"name": "Normal", "sigma": sigma}
            summands.append("(1|subject)" if term == "1" else f"(0 + {term}|subject)")
            if is_centred(term):
                prior[f"{term}|subject"] = people | {"mu": centre}
            else:
                summands.append(term)
                prior |= {term: centre, f"{term}|subject": people | {"mu": 0, "noncentered": True}}
        formula = f"{name} ~ {' + '.join(summands)}"
        return dict(name=name, formula=formula, prior=prior, link="identity")

    model = hssm.HSSM(
        data,
        model="linked_ddm",
        model_config={"list_params": list(terms), "choices": [-1, 1]},
        loglik=log_likelihood,
        loglik_kind="analytical",
        include=[regression(*item) for item in terms.items()],
        p_outlier=None,
        prior_settings=None,
        noncentered=False,
        process_initvals=False,
    )
    # Each t0 starts below the subject's fastest RT, where the likelihood has a gradient.
    fastest = data.groupby("subject")["rt"].min().to_numpy()
    model.initvals["start_1|subject"] = np.log(0.8 * fastest).astype("float32")

    def run(tune, draws, seed):
        posterior, means = _hssm_sample(model, tune, draws, seed), {}
        for name, parts in terms.items():
            for term, ours in parts.items():
                sigma = posterior[f"{name}_{term}|subject_sigma"].values
                mu = posterior[f"{name}_{term}" + "|subject_mu" * is_centred(term)].values
                is_log = ours in ("a", "t0", "a_factor", "v_factor")
                means[ours] = np.exp(mu + sigma**2 / 2) if is_log else mu
        v, difference = means.pop("v"), means.pop("difference")
        return means | {"v[0]": v - difference / 2, "v[1]": v + difference / 2}

    return run
