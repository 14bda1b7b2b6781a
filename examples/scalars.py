"""A value and its gradients, for scalars."""

import autograd_compiler as ac

f = ac.kernel("z = (x*y + x - 1)**2 + y")
print(f.grad("x", "y"))

z, dx, dy = f.value_and_grad("x", "y")(x=2, y=1)
print(f"z = {z:g}, dz/dx = {dx:g}, dz/dy = {dy:g}")
assert (z, dx, dy) == (10, 12, 13)
