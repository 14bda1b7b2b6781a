/* Fits amplitude * exp(-decay * t) * cos(frequency * t) to samples, by gradient descent with
 * momentum. The loss and its gradient are generated at build time; nothing here needs Python. */
#include <math.h>
#include <stdio.h>

#include "wave_gradient.h"
#include "wave_loss.h"

enum { SAMPLES = 200, PARAMETERS = 3, STEPS = 1000 };

int main(void) {
    const double truth[PARAMETERS] = {2.0, 0.5, 3.0};
    double t[SAMPLES], y[SAMPLES];
    for (int n = 0; n < SAMPLES; n++) {
        t[n] = 4.0 * n / SAMPLES;
        y[n] = truth[0] * exp(-truth[1] * t[n]) * cos(truth[2] * t[n]);
    }

    double p[PARAMETERS] = {1.0, 1.0, 2.5}, velocity[PARAMETERS] = {0}, dp[PARAMETERS];
    const double dloss = 1.0;
    for (int step = 0; step < STEPS; step++) {
        if (wave_gradient(SAMPLES, t, y, p, &dloss, dp) != 0) return 1;
        for (int k = 0; k < PARAMETERS; k++) {
            velocity[k] = 0.9 * velocity[k] - 0.02 * dp[k];
            p[k] += velocity[k];
        }
    }

    double loss;
    if (wave_loss(SAMPLES, t, y, p, &loss) != 0) return 1;
    printf("amplitude %.4f, decay %.4f, frequency %.4f, loss %.1e\n", p[0], p[1], p[2], loss);
    return loss < 1e-10 ? 0 : 1;
}
