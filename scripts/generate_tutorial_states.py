"""Run the code that the tutorial shows, for each setting of its controls, and store the results.

Run `python scripts/generate_tutorial_states.py` in a checkout after changing a scenario.
"""

import hashlib
import io
import itertools
import json
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from string import Template
from types import SimpleNamespace

import numpy as np

import proxymix as pxm
from proxymix._estimators.importance import format_with_error
from proxymix._numerics.weights import normalize_log_weights
from proxymix._report.encoding import Json, encode_cumulative_weights, encode_mixture

STATE_DIRECTORY = Path(__file__).parents[1] / "src" / "proxymix" / "_report" / "states"
N_GRID_CELLS = 64
N_LARGEST_DRAWS, N_OTHER_DRAWS = 60, 340  # the draws that a frame of the evidence scenario plots


@dataclass(frozen=True)
class Scenario:
    """One part of the tutorial. Its numbers come from the code that the reader sees.

    Attributes:
        setup: Code that runs once. In it and in `step`, $name stands for a seed or a control.
        step: Code that runs for each frame.
        seeds: The random seeds, by name.
        controls: The values that each control can take.
        encode_setup: Returns the data that all frames share, from the variables of `setup`.
        encode_step: Returns the data of one frame, from the variables of `step`.
    """

    setup: str
    step: str
    seeds: dict[str, int]
    controls: dict[str, Sequence[float]]
    encode_setup: Callable[[SimpleNamespace], Json]
    encode_step: Callable[[SimpleNamespace], Json]

    def make_header(self):
        """Return the scenario's inputs and their hash."""
        inputs = {
            "seeds": self.seeds,
            "controls": {name: list(values) for name, values in self.controls.items()},
            "setup": Template(self.setup).substitute(self.seeds),
            "step": Template(self.step).safe_substitute(self.seeds),
        }
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        return {"inputs_sha256": digest, **inputs}

    def generate_state(self):
        """Return the header, the package's version, the shared data and every frame."""
        header, variables = self.make_header(), {}
        exec(header["setup"], variables)
        shared = self.encode_setup(SimpleNamespace(**variables))
        frames = [
            self.generate_frame(dict(zip(self.controls, values, strict=True)), variables)
            for values in itertools.product(*self.controls.values())
        ]
        return {**header, "version": pxm.__version__, **shared, "frames": frames}

    def generate_frame(self, inputs, setup_variables):
        """Return the frame for the control values `inputs`."""
        variables = dict(setup_variables)
        with warnings.catch_warnings(record=True, action="always") as caught:
            with redirect_stdout(io.StringIO()) as output:
                exec(Template(self.step).substitute(self.seeds, **inputs), variables)
            messages = [f"{each.category.__name__}: {each.message}" for each in caught]
            data = self.encode_step(SimpleNamespace(**variables, **self.seeds))
        return {"inputs": inputs, "output": output.getvalue(), "warnings": messages, **data}


def encode_grid(logpdf, x_range, y_range):
    """Return a density at the nodes of a regular grid, with a row for each value of y."""
    x, y = np.meshgrid(*(np.linspace(*limits, N_GRID_CELLS + 1) for limits in (x_range, y_range)))
    values = np.exp(logpdf(np.column_stack([x.ravel(), y.ravel()]))).reshape(x.shape)
    return {"x": x_range, "y": y_range, "values": values.round(5).tolist()}


def encode_banana_step(run):
    kl = run.kl
    return {
        "mixture": encode_mixture(run.mixture),
        "forward": [kl.forward, kl.forward_se],
        "reverse": [kl.reverse, kl.reverse_se],
        "readouts": {
            "forward": format_with_error(kl.forward, kl.forward_se),
            "reverse": format_with_error(kl.reverse, kl.reverse_se),
            "ess": f"{run.evidence.ess:.0f} of {run.evidence.n}",
            "n": f"{run.evidence.n}",
            "evaluations": f"{run.fit.n_evals:,}",
        },
    }


def encode_observe_step(run):
    moments = zip(run.posterior.mean(), run.sds, strict=True)
    x1, x2 = (f"{mean:z.2f} ± {sd:.2f}" for mean, sd in moments)
    return {
        "mixture": encode_mixture(run.posterior),
        "log_z": run.update.log_z,
        "readouts": {"x1": x1, "x2": x2, "log_z": f"{run.update.log_z:.3f}"},
    }


def encode_compress_setup(run):
    return {
        "kde": encode_grid(run.kde.logpdf, [-5.0, 5.0], [-5.0, 5.0]),
        "samples": run.samples.round(2).tolist(),
    }


def encode_compress_step(run):
    quality = run.quality
    return {
        "mixture": encode_mixture(run.fit.mixture),
        "forward": [quality.kl, quality.kl_se],
        "readouts": {
            "forward": f"{quality.kl:.3f} ± {quality.kl_se:.3f}",
            "n_parameters": f"{run.fit.n_parameters}",
            "n_sample_values": f"{run.samples.size:,}",
        },
    }


def encode_evidence_step(run):
    evidence, x = run.evidence, record_evidence_draws(run)
    log_proposal = run.proxy.components.logpdf(x, tail=run.tail)
    weights = normalize_log_weights(run.target.logpdf(x) - log_proposal)
    rows = np.union1d(np.argsort(weights)[-N_LARGEST_DRAWS:], np.arange(N_OTHER_DRAWS))
    return {
        "log_z": [evidence.log_z, evidence.se],
        "flagged": bool(evidence.flagged),
        "cumulative_weights": encode_cumulative_weights(weights, len(weights)),
        "draws": np.column_stack([x, len(weights) * weights])[rows].round(2).tolist(),
        "readouts": {
            "log_z": format_with_error(evidence.log_z, evidence.se),
            "ess": f"{evidence.ess:.0f} of {evidence.n}",
            "decile": f"{evidence.top_decile_share:.0%}",
            "pareto": f"{evidence.pareto_k:z.2f}",
        },
    }


def record_evidence_draws(run):
    """Return the points (n, 2) behind `run.evidence`, by repeating its call."""
    batches = []

    def record_and_evaluate(x):
        batches.append(x.copy())
        return run.target.logpdf(x)

    target = pxm.Target(record_and_evaluate, 2, vectorized=True)
    pxm.evidence(run.proxy, target, tail=run.tail, rng=run.draw_seed)
    return np.vstack(batches)


BANANA = Scenario(
    setup="""\
import proxymix as pxm

target = pxm.targets.banana()
fit = pxm.fit(target, rng=$fit_seed, progress=False)
""",
    step="""\
mixture = fit.resize($k).mixture  # no new evaluations
kl = pxm.kl(mixture, target, n=3000, rng=$check_seed)
evidence = pxm.evidence(mixture, target, n=3000, rng=$check_seed)
print(kl)
print(evidence)
print(f"The fit made {fit.n_evals:,} evaluations")
""",
    seeds={"fit_seed": 1, "check_seed": 2},
    controls={"k": range(1, 9)},
    encode_setup=lambda run: {"target": encode_grid(run.target.logpdf, [-4.2, 4.2], [-4.0, 6.0])},
    encode_step=encode_banana_step,
)

OBSERVE = Scenario(
    setup="""\
import proxymix as pxm

target = pxm.targets.banana()
prior = pxm.fit(target, 4, rng=$fit_seed, progress=False).mixture
""",
    step="""\
update = prior.observe(A=[1, 0], y=$y, noise=$sigma**2)
posterior = update.mixture
sds = posterior.cov().diagonal() ** 0.5
for mean, sd in zip(posterior.mean(), sds):
    print(f"{mean:z.2f} ± {sd:.2f}")
print(*(f"{weight:.0%}" for weight in posterior.weights))
print(f"log evidence {update.log_z:.3f}")
""",
    seeds={"fit_seed": 1},
    controls={"y": [tenths / 10 for tenths in range(-26, 27, 2)], "sigma": [0.1, 0.5, 1.5]},
    encode_setup=lambda run: {"prior": encode_mixture(run.prior)},
    encode_step=encode_observe_step,
)

COMPRESS = Scenario(
    setup="""\
import proxymix as pxm

samples = pxm.targets.donut().sample(600, rng=$sample_seed)
kde = pxm.KDE(samples)
""",
    step="""\
fit = pxm.fit(kde, $k, rng=$fit_seed)
quality = fit.mixture.quality
print(f"KL {quality.kl:.3f} ± {quality.kl_se:.3f}")
print(f"{fit.n_parameters} numbers for {samples.size:,}")
""",
    seeds={"sample_seed": 4, "fit_seed": 5},
    controls={"k": range(1, 9)},
    encode_setup=encode_compress_setup,
    encode_step=encode_compress_step,
)

EVIDENCE = Scenario(
    setup="""\
import proxymix as pxm

target = pxm.targets.banana()
good = pxm.fit(target, 4, rng=$fit_seed, progress=False).mixture
""",
    step="""\
width, tail = $width, $tail
narrow = good.covariances * width**2
proxy = pxm.GaussianMixture(good.weights, good.means, narrow)
evidence = pxm.evidence(proxy, target, tail=tail, rng=$draw_seed)
print(evidence)
print(f"top tenth {evidence.top_decile_share:.0%}")
print(f"Pareto k {evidence.pareto_k:z.2f}")
""",
    seeds={"fit_seed": 1, "draw_seed": 3},
    controls={"width": [tenths / 10 for tenths in range(1, 11)], "tail": [0, 0.1]},
    encode_setup=lambda run: {"good": encode_mixture(run.good), "log_z": run.target.log_z},
    encode_step=encode_evidence_step,
)

SCENARIOS = {"banana": BANANA, "observe": OBSERVE, "compress": COMPRESS, "evidence": EVIDENCE}


def main():
    for name, scenario in SCENARIOS.items():
        # One line for each key and each frame keeps the differences between commits readable.
        state = scenario.generate_state()
        text = ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in state.items())
        text = text.replace('{"inputs":', '\n  {"inputs":').replace(" \n", "\n")
        path = STATE_DIRECTORY / f"{name}.json"
        path.write_text(f"{{\n{text}\n}}\n", encoding="utf-8")
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
