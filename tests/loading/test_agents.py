"""Stable-Baselines3 archives, judged by the library's own `predict`."""

import base64
import json
import os
import pickle
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from model.loading import load_network
from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from qship.settings.reading import ModelOptions

VECTOR = spaces.Box(-2, 5, (5,))
FRAMES = spaces.Box(0, 255, (2, 36, 36), np.uint8)
MIXED = spaces.Dict(
    {"speed": spaces.Box(-np.inf, np.inf, (3,), np.float64), "camera": FRAMES, "gear": spaces.Discrete(4)}
)
TORQUES = spaces.Box(np.float32([-0.05, 0]), np.float32([0.02, 3]))


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Catch(gym.Env):
    """Four frames of 84x84, as Atari agents see. A wrong action changes all that follows."""

    observation_space, action_space = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle = np.array([0, self.np_random.integers(70)]), 35
        self.frames = np.zeros((4, 84, 84), np.uint8)
        return self.step(1)[0], {}

    def step(self, action):
        self.ball[0] += 3
        self.paddle = int(np.clip(self.paddle + 5 * (action - 1), 0, 70))
        frame = self.np_random.integers(0, 90, (1, 84, 84), np.uint8)
        frame[0, self.ball[0] : self.ball[0] + 14, self.ball[1] : self.ball[1] + 14] = 255
        frame[0, 78:, self.paddle : self.paddle + 14] = 200
        self.frames = np.concatenate([self.frames[1:], frame])
        return self.frames, 0.0, bool(self.ball[0] > 70), False, {}


class Doubling(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 5)

    def forward(self, x):
        return 2 * x


def agent(kind, observations, actions, *, use_sde=False, **policy):
    name = {spaces.Dict: "MultiInput"}.get(
        type(observations), "Cnn" if len(observations.shape or ()) > 2 else "Mlp"
    )
    options = {"buffer_size": 4} if kind in (DQN, SAC, TD3) else {}
    options |= {"use_sde": True} if use_sde else {}
    made = kind(f"{name}Policy", Noise(observations, actions), policy_kwargs=policy, seed=0, **options)
    with torch.no_grad():  # A new policy gives nearly the same action everywhere.
        for weight in made.policy.parameters():
            weight.normal_(0, 1.5 / weight[0].numel() ** 0.5 if weight.ndim > 1 else 0.02)
    return made


def assert_acts_as(made, signature, run):
    made.observation_space.seed(0)
    seen = [made.observation_space.sample() for _ in range(40)]
    wanted = np.array([made.predict(x, deterministic=True)[0] for x in seen])
    inputs = [
        np.array([x[spec.name] if isinstance(x, dict) else x for x in seen], spec.dtype)
        for spec in signature.inputs
    ]
    assert len(np.unique(wanted, axis=0)) > 1
    np.testing.assert_allclose(run(inputs)[0], wanted, atol=2e-5)


AGENTS = {
    "DQN": lambda: agent(DQN, VECTOR, spaces.Discrete(5), net_arch=[8, 9, 10]),
    "DQN on states": lambda: agent(DQN, spaces.Discrete(16), spaces.Discrete(4)),
    "DQN on a dict": lambda: agent(DQN, MIXED, spaces.Discrete(5)),
    "PPO clipped": lambda: agent(
        PPO, VECTOR, TORQUES, activation_fn=torch.nn.ELU, net_arch={"pi": [7], "vf": [3]}
    ),
    "PPO squashed": lambda: agent(PPO, VECTOR, TORQUES, use_sde=True, squash_output=True),
    "PPO with no layers": lambda: agent(
        PPO, spaces.MultiDiscrete([3, 5]), spaces.MultiBinary(3), net_arch=[]
    ),
    "PPO with two CNNs": lambda: agent(PPO, FRAMES, spaces.Discrete(9), share_features_extractor=False),
    "PPO on floats": lambda: agent(PPO, spaces.Box(0, 1, (1, 36, 36)), TORQUES, normalize_images=False),
    "PPO on a grid": lambda: agent(PPO, spaces.Box(-1, 1, (3, 3), np.int8), spaces.Discrete(9)),
    "A2C": lambda: agent(A2C, spaces.MultiBinary(6), spaces.MultiDiscrete([3, 4])),
    "A2C on a dict": lambda: agent(A2C, MIXED, TORQUES),
    "SAC": lambda: agent(SAC, VECTOR, TORQUES),
    "SAC with gSDE": lambda: agent(SAC, VECTOR, TORQUES, use_sde=True),
    "SAC on frames": lambda: agent(SAC, FRAMES, TORQUES, features_extractor_kwargs={"features_dim": 16}),
    "TD3": lambda: agent(TD3, VECTOR, spaces.Box(-2, 2, (2, 3)), net_arch=[16]),
    "TD3 on a dict": lambda: agent(TD3, MIXED, TORQUES, net_arch=[16]),
}


@pytest.mark.parametrize("name", AGENTS)
def test_the_usual_policies_are_rebuilt(name, tmp_path):
    (made := AGENTS[name]()).save(tmp_path / "a.zip")
    network = load_network(tmp_path / "a.zip", ModelOptions())
    assert_acts_as(made, network.signature, network.run)


def test_shapes_and_ranges_come_from_the_space(tmp_path, ship):
    (made := AGENTS["A2C on a dict"]()).save(tmp_path / "a.zip")
    network = load_network(tmp_path / "a.zip", ModelOptions())
    inputs = "camera uint8 (1,2,36,36), gear int64 (1), speed float32 (1,3)"
    assert str(network.signature) == f"{inputs} -> action float32 (1,2)"
    assert network.input_ranges == ((0, 255), (0, 3), None)
    exported = ship(tmp_path / "a.zip")
    assert not exported.warnings
    assert_acts_as(made, network.signature, LoadedFile(ModelFile.read(exported.path)).run)


def play(env, made, path, episodes):
    """The file plays, and `predict` is asked at every step."""
    file, actions = LoadedFile(ModelFile.read(path)), []
    for seed in range(episodes):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            actions.append(action := file.run([observation[None]])[0][0])
            assert action == made.predict(observation, deterministic=True)[0]
            observation, _, *ends, _ = env.step(action)
            is_over = any(ends)
    return actions


def test_a_trained_cartpole_agent_plays_as_predict_does(tmp_path, run):
    made = PPO("MlpPolicy", "CartPole-v1", n_steps=512, n_epochs=4, learning_rate=2e-3, seed=0).learn(2048)
    made.save(tmp_path / "ppo.zip")
    done = run("qship", "export", "tflite", "ppo.zip")
    assert (done.returncode, done.stderr) == (0, "")
    assert "warning" not in done.stdout
    assert len(play(gym.make("CartPole-v1"), made, tmp_path / "ppo.tflite", 5)) > 5 * 40


def test_an_atari_shaped_agent_plays_as_predict_does(tmp_path, ship):
    made = DQN("CnnPolicy", Catch(), buffer_size=4, seed=0)
    frames = torch.tensor(np.array([Catch().reset(seed=seed)[0] for seed in range(8)]))
    with torch.no_grad():  # So that no action is always the best.
        made.q_net.q_net[-1].bias -= made.q_net(frames).mean(0)
    made.save(tmp_path / "dqn.zip")
    exported = ship(tmp_path / "dqn.zip")
    assert not exported.warnings
    assert len(set(play(Catch(), made, exported.path, 3))) > 1


@pytest.mark.parametrize(
    "policy", [{"features_extractor_class": Doubling}, {"activation_fn": lambda: torch.nn.LeakyReLU(0.3)}]
)
def test_trust_is_asked_for_only_what_json_cannot_say(policy, tmp_path):
    (made := agent(PPO, VECTOR, TORQUES, **policy)).save(tmp_path / "a.zip")
    with pytest.raises(BadInputError, match=r"(?s)of its own.*--trust-pickle"):
        load_network(tmp_path / "a.zip", ModelOptions())
    network = load_network(tmp_path / "a.zip", ModelOptions(trust_pickle=True))
    assert_acts_as(made, network.signature, network.run)


def test_no_pickle_in_an_archive_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    AGENTS["DQN"]().save(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as source, zipfile.ZipFile(tmp_path / "b.zip", "w") as changed:
        data = json.loads(source.read("data"))
        for entry in [x for x in data.values() if isinstance(x, dict) and ":serialized:" in x]:
            entry[":serialized:"] = base64.b64encode(pickle.dumps(MakesAFolder())).decode()
        changed.writestr("data", json.dumps(data))
        changed.writestr("policy.pth", source.read("policy.pth"))
    with pytest.raises(BadInputError, match="a space of the kind"):
        load_network(tmp_path / "b.zip", ModelOptions())
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(BadInputError, match="not a saved VecNormalize"):
        load_network(tmp_path / "a.zip", ModelOptions(vec_normalize=tmp_path / "stats.pkl"))
    assert not (tmp_path / "ran").exists()


def test_bounds_are_exact_however_numpy_prints(tmp_path):
    limits = np.linspace(0.001, 0.004, 1200, dtype=np.float32)
    made = agent(SAC, spaces.Dict({"x": spaces.Box(-0.004, 0.003, (5,))}), spaces.Box(-limits, limits))
    with np.printoptions(precision=2, suppress=True):
        made.save(tmp_path / "a.zip")
    network = load_network(tmp_path / "a.zip", ModelOptions())
    assert network.input_ranges == ((np.float32(-0.004), np.float32(0.003)),)
    assert_acts_as(made, network.signature, network.run)


class Sensors(Noise):
    """Its space does not say where its readings lie."""

    def __init__(self, keys=()):
        box = spaces.Box(-np.inf, np.inf, (4,))
        super().__init__(spaces.Dict(dict.fromkeys(keys, box)) if keys else box, TORQUES)
        self.keys, self.rng = keys, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        readings = self.rng.normal([300, 0, -40, 0.1], [20, 5, 1, 0.01], (2, 4)).astype(np.float32)
        return dict(zip(self.keys, readings, strict=True)) if self.keys else readings[0], {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def trained(kind, env, path, steps=40):
    name = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    options = {} if kind is A2C else {"buffer_size": 64}
    (made := kind(name, env, seed=0, policy_kwargs={"net_arch": [8]}, **options).learn(steps)).save(path)
    return made


@pytest.mark.parametrize(("kind", "keys"), [(A2C, ()), (SAC, ()), (A2C, ("a", "b"))])
def test_the_statistics_of_vec_normalize_are_demanded_and_built_in(kind, keys, tmp_path, ship):
    env = VecNormalize(
        DummyVecEnv([lambda: Sensors(keys)]), clip_obs=1.5, norm_obs_keys=list(keys[1:]) or None
    )
    made, path = trained(kind, env, tmp_path / "a.zip"), tmp_path / "a.zip"
    env.save(tmp_path / "stats.pkl")
    with pytest.raises(BadInputError, match="--vec-normalize FILE"):
        load_network(path, ModelOptions())
    assert load_network(path, ModelOptions(vec_normalize="none")).input_ranges == ()
    file, sensors = (
        LoadedFile(ModelFile.read(ship(path, vec_normalize=tmp_path / "stats.pkl").path)),
        Sensors(keys),
    )
    for seen in (sensors.reset()[0] for _ in range(20)):
        action = file.run([x[None] for x in (seen.values() if keys else [seen])])[0][0]
        np.testing.assert_allclose(
            action, made.predict(env.normalize_obs(seen), deterministic=True)[0], atol=1e-4
        )


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (DQN, lambda: gym.make("CartPole-v1")),
        (SAC, lambda: gym.make("Pendulum-v1")),
        (SAC, Sensors),
        (SAC, lambda: VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]), norm_obs=False)),
        (A2C, lambda: VecNormalize(DummyVecEnv([Sensors]), norm_obs=False)),
    ],
)
def test_raw_observations_need_no_statistics(kind, make, tmp_path):
    made = trained(kind, make(), tmp_path / "a.zip")
    network, seen = load_network(tmp_path / "a.zip", ModelOptions()), made.get_env().reset()
    np.testing.assert_allclose(network.run([seen])[0], made.predict(seen, deterministic=True)[0], atol=1e-4)


def test_statistics_of_another_agent_are_refused(tmp_path):
    AGENTS["DQN"]().save(tmp_path / "a.zip")
    VecNormalize(DummyVecEnv([Sensors])).save(tmp_path / "stats.pkl")
    with pytest.raises(BadInputError, match="other observations"):
        load_network(tmp_path / "a.zip", ModelOptions(vec_normalize=tmp_path / "stats.pkl"))


@pytest.mark.parametrize(("kind", "norm_obs"), [(SAC, True), (A2C, False)])
def test_statistics_beside_the_archive_settle_a_close_case(kind, norm_obs, tmp_path):
    env = VecNormalize(
        DummyVecEnv([lambda: Noise(spaces.Box(-np.inf, np.inf, (3,)), TORQUES)]), norm_obs=norm_obs
    )
    made = trained(kind, env, tmp_path / "a.zip")
    env.save(tmp_path / "stats.pkl")
    if norm_obs:
        with pytest.raises(BadInputError, match="--vec-normalize FILE"):
            load_network(tmp_path / "a.zip", ModelOptions())
    else:
        network = load_network(tmp_path / "a.zip", ModelOptions())
        assert_acts_as(made, network.signature, network.run)
