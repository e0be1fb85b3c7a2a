"""A small policy cloned from states and actions, and how results over seeds are summed up."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import stats
from torch import nn

WIDTH, STEPS, BATCH = 128, 1500, 128


def cloned(states: np.ndarray, actions: np.ndarray, seed: int) -> Callable[..., np.ndarray]:
    """Every choice of data gets the same number of steps."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    mean, spread = states.mean(0), states.std(0) + 1e-2
    given, wanted = torch.tensor((states - mean) / spread).float(), torch.tensor(actions).float()
    sizes = [(given.shape[1], WIDTH), (WIDTH, WIDTH), (WIDTH, wanted.shape[1])]
    first, second, last = (nn.Linear(*each) for each in sizes)
    network = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for batch in torch.randint(len(given), (STEPS, BATCH)):
        optimiser.zero_grad()
        nn.functional.mse_loss(network(given[batch]), wanted[batch]).backward()
        optimiser.step()
        schedule.step()

    @torch.no_grad()
    def act(state: np.ndarray) -> np.ndarray:
        return network(torch.tensor((state - mean) / spread).float()).numpy()

    return act


def with_interval(values: Sequence[float], scale: float = 100, digits: int = 0) -> str:
    """The mean, and half the width of its 95% confidence interval."""
    half = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{scale * np.mean(values):.{digits}f} ± {scale * half:.{digits}f}"
