"""Keeps a script that uses Hugging Face Accelerate running when its processes fail.

Example:
    from regroup.accelerate import Accelerator, Steps

    @regroup.torch.main
    def train():
        accelerator = Accelerator()
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        for epoch in Steps(accelerator, loader).epochs(3):
            for batch in loader:
                ...
"""

from regroup.accelerate.accelerator import Accelerator
from regroup.accelerate.steps import Steps

__all__ = ["Accelerator", "Steps"]
