"""An exact linear probe of a network's features, fed by a PyTorch DataLoader."""

import torch
from torch.utils.data import DataLoader, TensorDataset

import xpfit

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
network = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh()).to(device)
inputs = torch.randn(20_000, 8, device=device)
targets = torch.sin(inputs[:, 0]) + inputs[:, 1]

rows = xpfit.Accumulator()
for batch, target in DataLoader(TensorDataset(inputs, targets), batch_size=256):
    rows.update(network(batch), target)

for ridge in (0.0, 1.0, 100.0):  # none of these reads a row again
    print(f"ridge {ridge:5}: R² {rows.solve(ridge).score(network(inputs).detach(), targets):.4f}")
