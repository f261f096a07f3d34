"""Accelerate's Accelerator, made fit to be created again in each call of the function."""

import shutil
from pathlib import Path
from typing import Any

import accelerate

from regroup.accelerate import internals, limits
from regroup.torch.frameworks.call import FrameworkCall


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """Takes the place of `accelerate.Accelerator`, inside a function under `regroup.torch.main`.

    Its trackers go on with their run after a failure, and `log` leaves out what they have already. A save or
    an evaluation may take long without counting as a hang. After a failure `load_state` does nothing, since
    `Steps` has a later state in memory.

    Args:
        *arguments: As for `accelerate.Accelerator`.
        **keywords: Likewise.

    Raises:
        Invalid: It is made outside `main`, or for DeepSpeed, Megatron-LM, FSDP1 or fp8, or the group may
            change its size.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        call = FrameworkCall("regroup.accelerate")
        call.call.at_end.callback(lambda: None if call.call.is_last else internals.reset_global_state())
        limits.refuse_engines(
            call,
            has_deepspeed=bool(keywords.get("deepspeed_plugin") or keywords.get("deepspeed_plugins")),
            has_megatron=bool(keywords.get("megatron_lm_plugin")),
        )
        super().__init__(*arguments, **keywords)
        limits.refuse_unsupported(call, self, "with no GPU, give Accelerator cpu=True")
        self._regroup_call = call
        call.trackers.resume_runs(call.call, checkpoint_dir=None)

        self._regroup_wrappers: dict[int, Any] = {}
        call.override(self, "prepare_model", self._note_wrapper)
        call.override(self, "init_trackers", self._resume_trackers)
        call.override(self, "log", call.log_once)
        call.override(self, "load_state", self._load_unless_in_memory)
        call.override(self, "save_state", self._save_perhaps_again)
        for name in ("save_model", "get_state_dict", "save"):
            call.mark_long(self, name, "saving")
        call.mark_long(self, "wait_for_everyone", "waiting for everyone")

    def _note_wrapper(self, prepare_model: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        """Accelerate keeps only the model, and Steps needs its DDP wrapper too."""
        wrapper = prepare_model(model, *arguments, **keywords)
        self._regroup_wrappers[id(model)] = wrapper
        return wrapper

    def _resume_trackers(
        self, init_trackers: Any, project_name: str, config: Any = None, init_kwargs: Any = None
    ) -> None:
        """W&B reads its environment only once in a process, so a survivor must be told the run."""
        init_kwargs = dict(init_kwargs or {})
        run = self._regroup_call.trackers.runs.get("WANDB_RUN_ID")
        if run is not None:
            init_kwargs["wandb"] = {**init_kwargs.get("wandb", {}), "id": run, "resume": "allow"}
        init_trackers(project_name, config, init_kwargs)

    def _load_unless_in_memory(self, load_state: Any, *arguments: Any, **keywords: Any) -> None:
        """The newest checkpoint may be the one that the failure has cut short."""
        if self._regroup_call.has_copy and not self._regroup_call.is_in_step:
            return
        self._regroup_call.begin_long_phase("loading a checkpoint")
        load_state(*arguments, **keywords)

    def _save_perhaps_again(self, save_state: Any, *arguments: Any, **keywords: Any) -> Any:
        """Accelerate refuses a numbered folder that exists, as it does when a step runs again."""
        call = self._regroup_call
        call.require_intact()
        call.begin_long_phase("saving")
        project = self.project_configuration
        if project.automatic_checkpoint_naming and call.may_repeat_step:
            folder = Path(self.project_dir, "checkpoints", f"checkpoint_{project.iteration}")
            if self.is_local_main_process if project.save_on_each_node else self.is_main_process:
                shutil.rmtree(folder, ignore_errors=True)
            self.wait_for_everyone()
        return save_state(*arguments, **keywords)


def prepared_state_of(accelerator: Accelerator) -> list[Any]:
    return [
        accelerator._regroup_wrappers.get(id(each), each) for each in internals.prepared_state(accelerator)
    ]


def call_of(accelerator: Accelerator) -> FrameworkCall:
    return accelerator._regroup_call
