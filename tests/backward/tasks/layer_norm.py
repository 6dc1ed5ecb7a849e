import torch

BACKWARD = True


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(200)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.randn(21, 200)]


def get_init_inputs():
    return []
