"""The names that regroup needs of Transformers, and that Transformers does not promise to keep."""

from typing import Any

import transformers
from transformers import Trainer, trainer
from transformers.integrations import integration_utils

from regroup.torch.frameworks.names import NameCheck

# The methods of a Trainer that are overridden.
INIT_STATE = "_init_training_state"
PREPARE = "_prepare_for_training"
RUN_EPOCH = "_run_epoch"
EVALUATE = "_evaluate"
SAVE_CHECKPOINT = "_save_checkpoint"
LOAD_GENERATORS = "_load_rng_state"
LOAD_BEST_MODEL = "_load_best_model"
FINALIZE = "_finalize_training"

# Its attributes that feed the logs, and that no checkpoint has.
LOG_SUMS = (
    "_tr_loss",
    "_total_loss_scalar",
    "_globalstep_last_logged",
    "_initial_global_step",
    "_initial_num_input_tokens_seen",
    "current_flos",
)

TRAINER_MODULE: Any = trainer
ROTATE_CHECKPOINTS = "rotate_checkpoints"

_check = NameCheck("transformers", transformers.__version__, "5.27")
_check.require(Trainer, f"{INIT_STATE} {PREPARE} {RUN_EPOCH} {EVALUATE} {SAVE_CHECKPOINT} {LOAD_GENERATORS}")
_check.require(Trainer, f"{LOAD_BEST_MODEL} {FINALIZE} get_batch_samples get_resumed_dataloader")
_check.require(trainer, ROTATE_CHECKPOINTS)
_check.require_in_instances(Trainer, " ".join([*LOG_SUMS, "_eval_dataloaders"]))
_check.require_in_instances(integration_utils.MLflowCallback, "_auto_end_run")
_check.require_parameters(Trainer._init_training_state, "max_steps resume_from_checkpoint")
_check.require_parameters(Trainer._prepare_for_training, "max_steps train_dataloader resume_from_checkpoint")
_check.require_parameters(Trainer._finalize_training, "trial num_train_samples start_time")
_check.require_parameters(
    Trainer._run_epoch,
    "epoch train_dataloader start_time resume_from_checkpoint epochs_trained steps_trained_in_current_epoch",
)


def kept_evaluation_loaders(trainer: Any) -> list[str]:
    """The keys of those whose workers persist."""
    return sorted(getattr(trainer, "_eval_dataloaders", {}))


def is_tracker(callback: Any) -> bool:
    return any(kind.__module__ == integration_utils.__name__ for kind in type(callback).__mro__)


def keep_run_open(callback: Any) -> None:
    """When it is collected, MLflow's callback would end whichever run is open by then."""
    if isinstance(callback, integration_utils.MLflowCallback):
        callback._auto_end_run = False
