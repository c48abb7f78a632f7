"""Fits a transposed convolution in PyTorch. kiln compiles the layer and its gradient, with an activation of our own."""

import torch

import kiln

upsample = kiln.define("""
def upsample(x: T[N, C, H, W], w: T[C, K, 4, 4]) -> (y: T[N, K, 2 * H, 2 * W]) {
  y = deconv(x, w; stride = 2, pad = 1, act = v => v + 0.1 * sin(v))
}""")

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
x = torch.randn(8, 3, 16, 16, device=device)
target = upsample(x, torch.randn(3, 2, 4, 4, device=device))

w = torch.zeros(3, 2, 4, 4, device=device, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
for step in range(41):
    loss = torch.nn.functional.mse_loss(upsample(x, w), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.2e}")
