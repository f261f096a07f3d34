"""Keeps a job of PyTorch Lightning running when its processes fail.

Example:
    @regroup.torch.main
    def main():
        trainer = lightning.Trainer(max_epochs=10)
        regroup.lightning.fit(trainer, Model(), loader)
"""

from regroup.lightning.loop import fit

__all__ = ["fit"]
