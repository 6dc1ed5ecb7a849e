import torch

BACKWARD = True


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(50, 40, bias=False)

    def forward(self, x):
        return torch.nn.functional.gelu(self.layer(x))


def get_inputs():
    return [torch.randn(45, 50)]


def get_init_inputs():
    return []
