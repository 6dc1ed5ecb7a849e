import torch

BACKWARD = True


class Model(torch.nn.Module):
    def forward(self, logits, labels):
        capped = 30 * torch.tanh(logits / 30)
        return torch.nn.functional.cross_entropy(capped, labels, ignore_index=0, reduction="none")


def get_inputs():
    return [3 * torch.randn(13, 300), torch.randint(300, (13,)) * (torch.rand(13) < 0.8)]


def get_init_inputs():
    return []
