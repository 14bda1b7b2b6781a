"""An inverse problem: recovers a velocity field from waves that are recorded only at its edge.

The gradient of the time stepper is the adjoint wave equation, which the compiler derives.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import autograd_compiler as ac
from autograd_compiler import training

SIDE, STEPS = 32, 120

# Leapfrog steps, for each shot s, of a field that is held at zero outside the grid. The
# traces are its values along each edge e.
stepper = """
    scan t {
        U<S,T,N,N>[s,t,i,j] = 2 * pad(U[s,t-1,i,j], 0.0) - pad(U[s,t-2,i,j], 0.0)
            + pulse[t] * source[s,i,j]
            + velocity[i,j] ** 2 * (-4 * pad(U[s,t-1,i,j], 0.0)
                + pad(U[s,t-1,i-1,j], 0.0) + pad(U[s,t-1,i+1,j], 0.0)
                + pad(U[s,t-1,i,j-1], 0.0) + pad(U[s,t-1,i,j+1], 0.0));
    }
    traces<S,T,4,N>[s,t,e,k] = select(e < 2, U[s,t,(N-1)*(e%2),k], U[s,t,k,(N-1)*(e%2)]);
"""
misfit = "loss = sum[s,t,e,k]((traces[s,t,e,k] - recorded[s,t,e,k]) ** 2);"

i, j = np.mgrid[:SIDE, :SIDE]
fast, slow = (np.exp(-((i - y) ** 2 + (j - x) ** 2) / 24) for y, x in [(11, 12), (21, 20)])
truth = np.float32(0.5 + 0.08 * fast - 0.08 * slow)

shots = [(2, 16), (29, 16), (16, 2), (16, 29)]
time = (np.arange(STEPS) - 15) / 5
survey = {
    "source": np.float32([(i == y) & (j == x) for y, x in shots]),
    "pulse": np.float32((1 - 2 * time**2) * np.exp(-(time**2))),
}
recorded = ac.kernel(stepper)(velocity=truth, **survey)

parameters = training.Parameters({"velocity": training.constant(SIDE, SIDE, value=0.5)})
trainer = training.Trainer(ac.kernel(stepper + misfit), parameters, training.adam(3e-3))
losses = [trainer.step(recorded=recorded, **survey) for _ in range(100)]

error = np.linalg.norm(parameters["velocity"] - truth) / np.linalg.norm(truth - 0.5)
print(f"misfit {losses[0]:.3g} -> {losses[-1]:.3g}; {error:.0%} of the first error is left")
assert losses[-1] < losses[0] / 100 and error < 0.2

figure = Figure((12, 3.6), layout="constrained")
left, middle, right = figure.subplots(1, 3)
for axes, title, field in [(left, "true", truth), (middle, "recovered", parameters["velocity"])]:
    image = axes.imshow(field, vmin=0.42, vmax=0.58, cmap="RdBu")
    axes.set(title=f"{title} velocity")
figure.colorbar(image)
right.semilogy(losses)
right.set(xlabel="step", ylabel="misfit")
output = Path(__file__).with_name("output")
output.mkdir(exist_ok=True)
figure.savefig(output / "wave_inversion.png")
