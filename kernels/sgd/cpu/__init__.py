"""The CPU backend of SGD."""

from coresift.kernels.sgd.cpu.shared import step as step
