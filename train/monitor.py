"""Evaluating a run as it goes, and the files that show how it went."""

import copy
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from model.players import GreedyPlayer
from model.scored_positions import read_scored_positions
from qship.loading.checkpoint import save_checkpoint
from qship.storage.files import write_atomically
from qship.storage.outputs import CHECKPOINT, check_output
from train.curve import curve_svg
from train.games import mirror_score, play_match
from train.learner import Learner, as_player
from train.run_folder import BEST, CURVE, TENSORBOARD, Metrics, write_metrics
from train.self_play import exploration


class Monitor:
    def __init__(self, learner: Learner, folder: Path) -> None:
        self.learner, self.config, self.folder = learner, learner.config, folder
        self.test_set = read_scored_positions()
        self.history: list[Metrics] = []
        self.best = copy.deepcopy(learner.policy)
        self.best_step = 0
        self._published = 0
        self._tensorboard: Any = None

    def evaluate(self, progress: float, measured: Metrics) -> Metrics:
        """The best network is the one that last held its own in a match. The test set has no say."""
        learner, games = self.learner, self.config.eval_games
        player = as_player(learner.policy)
        as_it_stands = play_match(player, as_player(self.best), learner.step, games)
        # Later networks are usually the stronger, so only a clear defeat keeps the earlier one.
        if as_it_stands.interval[1] >= 0.5 or not self.best_step:
            self.best.load_state_dict(learner.policy.state_dict())
            self.best_step = learner.step
        rates = self.test_set.rates(player)["all"]
        row = {
            "step": learner.step,
            **measured,
            "epsilon": 0.0 if learner.library else exploration(self.config, progress)[0],
            "target_replacements": learner.replacements,
            "against_greedy": play_match(player, GreedyPlayer(), 0, games).score,
            "against_best": as_it_stands.score,
            "best_step": self.best_step,
            "mirror_score": mirror_score(player, 0, games).score,
            "best_moves": rates.best,
            "sound_moves": rates.sound,
        }
        self.history.append({key: round(value, 5) for key, value in row.items()})
        if self.config.keep_checkpoints:
            self._save(
                self.folder / "checkpoints" / f"step-{learner.step:06}.pth", learner.policy, learner.step
            )
        return row

    def publish(self) -> None:
        """Bring the files up to date. Call it after saving the state, so they are never ahead of that."""
        if self._published == len(self.history):
            return
        self._save(self.folder / BEST, self.best, self.best_step)
        write_metrics(self.folder, self.history)
        write_atomically(self.folder / CURVE, curve_svg(self.history))
        if find_spec("tensorboard"):
            self._log_to_tensorboard(self.history[self._published :])
        self._published = len(self.history)

    def _save(self, path: Path, network: Any, step: int) -> None:
        info = {"step": step, "processes": self.learner.ranks.count, "config": asdict(self.config)}
        check_output(path, CHECKPOINT, remedy="Train in another folder.")
        save_checkpoint(path, network, self.config.arch, self.config.arch_args, info)

    def _log_to_tensorboard(self, rows: list[Metrics]) -> None:
        if self._tensorboard is None:
            self._tensorboard = _tensorboard_writer(self.folder / TENSORBOARD)
        for row in rows:
            for key, value in row.items():
                if key != "step":
                    self._tensorboard.add_scalar(key, value, row["step"])
        self._tensorboard.flush()

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best.state_dict(), "best_step": self.best_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.best_step = state["history"], state["best_step"]
        self.best.load_state_dict(state["best"])


def _tensorboard_writer(folder: Path) -> Any:
    # TensorBoard's own switch for not importing TensorFlow, which costs seconds and 500 MB where installed.
    sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
    from torch.utils.tensorboard import SummaryWriter

    for earlier in folder.glob("events.out.tfevents.*"):  # A resumed run logs its whole history again.
        earlier.unlink()
    return SummaryWriter(str(folder))
