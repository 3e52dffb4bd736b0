"""Learning Q-values: from the solver's games, or from self-play with a replay buffer and a target network."""

import copy
import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from model.board import ILLEGAL_REWARD
from model.networks import ARCHITECTURES
from model.players import NetworkPlayer
from model.scored_positions import read_scored_positions
from qship import BadInputError
from qship.arrays import Array
from train.config import Config
from train.games import mirror_score
from train.library import Library
from train.muon import Muon
from train.ranks import Ranks
from train.replay import Replay
from train.self_play import SelfPlay
from train.solved_games import SolvedGames
from train.solver import Solver
from train.targets import WithRules, rollout_targets

# The targets' ranking is the sharper, so that a quick win stands out from a slow one.
NETWORK_TEMPERATURE, TARGET_TEMPERATURE = 0.1, 0.04
FINAL_RATE = 0.02  # It is a share of the first learning rate.
LARGEST_SIZE = 1024


def build_network(config: Config) -> nn.Module:
    factory = ARCHITECTURES[config.arch]
    names = list(inspect.signature(factory).parameters)
    for name, size in config.arch_args.items():
        if name not in names:
            remedy = f"It takes: {', '.join(names)}." if names else "Leave out --arch-args."
            raise BadInputError(f"The network {config.arch} has no argument {name!r}.", remedy)
        if type(size) is not int or not 1 <= size <= LARGEST_SIZE:
            raise BadInputError(
                f"{name} cannot be {size!r}.", f"Give a whole number from 1 to {LARGEST_SIZE}."
            )
    torch.manual_seed(config.seed)
    return factory(**config.arch_args)


def as_player(network: nn.Module) -> NetworkPlayer:
    device = next(network.parameters()).device

    @torch.inference_mode()
    def q_values(boards: Array) -> Array:
        return network(torch.from_numpy(boards).to(device)).cpu().numpy()

    return NetworkPlayer(q_values)


def q_loss(q: Tensor, targets: Tensor, ranking_weight: float) -> Tensor:
    """Take the squared error where a move has a target. Where all have one, their order counts too."""
    known = ~targets.isnan()
    targets = targets.nan_to_num(ILLEGAL_REWARD)
    squared = ((q - targets).square() * known).sum() / known.sum()
    wanted = (targets / TARGET_TEMPERATURE).log_softmax(dim=1)
    given = (q / NETWORK_TEMPERATURE).log_softmax(dim=1)
    divergence = (wanted.exp() * (wanted - given)).sum(dim=1)
    return squared + ranking_weight * (divergence * known.all(dim=1)).mean()


def choice_loss(q: Tensor, targets: Tensor) -> Tensor:
    """Take the negative log-probability of choosing any best move, and of choosing any sound one."""
    known = ~targets.isnan().any(dim=1)
    targets = targets.nan_to_num(0)
    top = targets.amax(dim=1, keepdim=True)
    given = (q / NETWORK_TEMPERATURE).log_softmax(dim=1)
    best, sound = (
        given.masked_fill(~wanted, -torch.inf).logsumexp(dim=1)
        for wanted in (targets == top, (targets.sign() == top.sign()) & (targets > ILLEGAL_REWARD))
    )
    return -((best + sound) / 2 * known).mean()


class Learner:
    """All that one process needs to take the next step."""

    def __init__(self, config: Config, ranks: Ranks) -> None:
        self.config, self.ranks = config, ranks
        self.solver = Solver() if config.solver_from else None
        # Channels-last convolutions are up to twice as quick on a CPU.
        self.policy = build_network(config).to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.target = copy.deepcopy(self.policy)
        self.shared_policy = ranks.sharing_gradients(self.policy)
        parameters = list(self.policy.parameters())
        self.optimisers = [
            Muon([weight for weight in parameters if weight.ndim > 1], config.learning_rate),
            torch.optim.Adam([bias for bias in parameters if bias.ndim == 1], config.learning_rate),
        ]
        self.rng = np.random.default_rng([config.seed, ranks.rank])
        self.self_play = SelfPlay(config, self.rng)
        held_out = read_scored_positions().positions
        self.replay = Replay(config.replay_size, held_out)
        self.library = None
        if config.solved_games:
            self.library = Library(*SolvedGames().read(config.solved_games, ranks), held_out, config.discount)
        self.step = self.games = self.replacements = 0

    def take_step(self, progress: float) -> float:
        """Returns the mean loss, which is NaN once the network has diverged."""
        if not self.library:
            self._play(progress)
        share = min(1, max(FINAL_RATE, (1 - progress) / self.config.decay_share))
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.config.learning_rate * share
        loss = torch.stack([self._update() for _ in range(self.config.updates)]).mean().item()
        self.step += 1
        if self.step % self.config.target_every == 0 and self._policy_deserves_to_be_target():
            self.target.load_state_dict(self.policy.state_dict())
            self.replacements += 1
        return loss

    def _play(self, progress: float) -> None:
        policy, target = (
            WithRules(as_player(net), self.config.discount) for net in (self.policy, self.target)
        )
        rollout = self.self_play.play(policy, progress)
        self.replay.add(*rollout_targets(rollout, target, self.config, self.solver))
        self.games += int(rollout.ended.sum())

    def _update(self) -> Tensor:
        batch = (self.library or self.replay).sample(self.config.batch_size, self.rng)
        boards, targets = (torch.from_numpy(array).to(self.ranks.device) for array in batch)
        q = self.shared_policy(boards)
        loss = q_loss(q, targets, self.config.ranking_weight)
        if self.config.choice_weight:
            loss = loss + self.config.choice_weight * choice_loss(q, targets)
        self.policy.zero_grad()
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        return loss.detach()

    def _policy_deserves_to_be_target(self) -> bool:
        if self.config.target_rule == "schedule":
            return True
        # Both are measured afresh, or one lucky score would keep a target in place for ever.
        seed = int(self.rng.integers(2**32))
        policy, target = (
            mirror_score(as_player(network), seed, self.config.eval_games).score
            for network in (self.policy, self.target)
        )
        return self.ranks.mean(policy - target) > 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "target": self.target.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "rng": self.rng.bit_generator.state,
            "self_play": self.self_play.state_dict(),
            "replay": self.replay.state_dict(),
            "counts": [self.step, self.games, self.replacements],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.target.load_state_dict(state["target"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self.rng.bit_generator.state = state["rng"]
        self.self_play.load_state_dict(state["self_play"])
        self.replay.load_state_dict(state["replay"])
        self.step, self.games, self.replacements = state["counts"]
