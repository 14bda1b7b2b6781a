"""Programs derived from a program: gradients, tangents, batches, and the halves of a `vjp`."""
