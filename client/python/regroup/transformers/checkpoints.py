"""Keeps Trainer's own checkpoints usable, although a failure may cut a save short and have it made again."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from regroup.torch.frameworks.call import FrameworkCall
from regroup.transformers import internals

_logger = logging.getLogger(__name__)

_UNFINISHED_MARK = ".unfinished"


class OwnCheckpoints:
    """Trainer writes into a checkpoint's final folder, so a mark there says that it is not whole yet."""

    def __init__(self, call: FrameworkCall, trainer: Any) -> None:
        self._call = call
        self._trainer = trainer
        self._rotate: Callable[..., None] = getattr(internals.TRAINER_MODULE, internals.ROTATE_CHECKPOINTS)
        self._unrotated_step: int | None = None  # of the latest save, while an older one is kept for its sake
        call.override(trainer, internals.SAVE_CHECKPOINT, self._save)
        call.override(internals.TRAINER_MODULE, internals.ROTATE_CHECKPOINTS, lambda *_, **__: None)

    def choose(self, wanted: str | bool | None) -> str | bool | None:
        """Gives what to pass as `resume_from_checkpoint`."""
        if self._call.has_copy or not wanted:
            return None
        if wanted is True:
            found = get_last_checkpoint(self._trainer.args.output_dir)
            if found is None:
                return True  # for Trainer's own error
            wanted = found
        path = Path(str(wanted))
        if not (path / _UNFINISHED_MARK).exists():
            return wanted
        earlier = [each for each in _whole_checkpoints(path.parent) if _step_of(each) < _step_of(path)]
        chosen = str(max(earlier, key=_step_of)) if earlier else None
        _logger.warning("%s was never finished, so the job starts from %s", path, chosen or "its first step")
        return chosen

    def rotate_if_safe(self, safe_step: int) -> None:
        """Until its step is safe, a save may be made again over itself, and so cannot be the only one."""
        if self._unrotated_step is not None and safe_step >= self._unrotated_step:
            self.rotate()

    def rotate(self, extra: int = 0) -> None:
        arguments = self._trainer.args
        self._unrotated_step = self._trainer.state.global_step if extra else None
        if arguments.should_save and (arguments.save_total_limit or 0) > 0:
            self._rotate(
                output_dir=arguments.output_dir,
                save_total_limit=arguments.save_total_limit + extra,
                best_model_checkpoint=self._trainer.state.best_model_checkpoint,
                use_mtime=True,
            )

    def note_resume(self) -> None:
        """The call before may have owed a rotation. Its last save may end the step that was in flight."""
        steps_committed = self._call.call.view.step
        self._unrotated_step = max(self._trainer.state.global_step + 1, steps_committed) + 1

    def _save(self, save_checkpoint: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        trainer = self._trainer
        self._call.require_intact()
        self._call.begin_long_phase("saving")
        folder = Path(trainer.args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{trainer.state.global_step}")
        if trainer.args.should_save:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _UNFINISHED_MARK).touch()
        dist.barrier()
        save_checkpoint(*arguments, **keywords)
        dist.barrier()
        self._call.require_intact()
        if trainer.args.should_save:
            (folder / _UNFINISHED_MARK).unlink()
        self.rotate(extra=1)


def _whole_checkpoints(folder: Path) -> list[Path]:
    paths = folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*")
    return [each for each in paths if _step_of(each) >= 0 and not (each / _UNFINISHED_MARK).exists()]


def _step_of(path: Path) -> int:
    number = path.name.rpartition("-")[2]
    return int(number) if number.isdecimal() else -1
