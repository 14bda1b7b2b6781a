"""Training with NumPy alone: named parameters, optimisers that are kernels, a mini-batch loop."""

from autograd_compiler.training.initialisers import constant, glorot, he, normal, uniform, zeros
from autograd_compiler.training.optimisers import Optimiser, adagrad, adam, momentum, nesterov, sgd
from autograd_compiler.training.parameters import Parameters
from autograd_compiler.training.storage import CheckpointError
from autograd_compiler.training.trainer import DivergenceError, Trainer

__all__ = [
    "CheckpointError",
    "DivergenceError",
    "Optimiser",
    "Parameters",
    "Trainer",
    "adagrad",
    "adam",
    "constant",
    "glorot",
    "he",
    "momentum",
    "nesterov",
    "normal",
    "sgd",
    "uniform",
    "zeros",
]
