"""Fine-tunes distilgpt2 on a text file with Hugging Face's Trainer, and survives the loss of any process.

regroup run --nproc-per-node 3 fine_tune_gpt2.py TEXT_FILE OUTPUT_FOLDER [STEPS]
"""

import sys
from pathlib import Path

import regroup.torch  # new
import regroup.transformers  # new
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "distilbert/distilgpt2"
BLOCK_TOKENS = 64
EVALUATION_BLOCKS = 6


@regroup.torch.main  # new
def main(text_file: str, folder: str, steps: str = "100") -> None:
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    tokens = torch.tensor(tokenizer(Path(text_file).read_text(), verbose=False)["input_ids"])
    blocks = [{"input_ids": block, "labels": block} for block in torch.split(tokens, BLOCK_TOKENS)[:-1]]
    arguments = TrainingArguments(
        folder,
        max_steps=int(steps),
        per_device_train_batch_size=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=0.5,
        eval_on_start=True,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
    )
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(MODEL),
        arguments,
        train_dataset=blocks[EVALUATION_BLOCKS:],
        eval_dataset=blocks[:EVALUATION_BLOCKS],
        processing_class=tokenizer,
    )
    regroup.transformers.train(trainer)  # was trainer.train()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main(*sys.argv[1:])
