"""Keeps a job of Hugging Face's Trainer running when its processes fail.

Example:
    @regroup.torch.main
    def main():
        trainer = Trainer(model, TrainingArguments("out"), train_dataset=dataset)
        regroup.transformers.train(trainer)
        trainer.save_model()
"""

from regroup.transformers.loop import train

__all__ = ["train"]
