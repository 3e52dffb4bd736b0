"""docs/recipes.md, followed to the letter in another folder, with qship installed as its users have it."""

import re
import runpy
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from export.project.entries import read_entries
from export.project.lock import Lock
from tests import detector
from tests.browser_support import browser_for_tests
from tests.conftest import ROOT
from tests.detectors.support import overlap, wanted
from tests.installations import installed
from tests.web_demo.support import serving

NETWORK = """\
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.Sequential(
            nn.Conv2d({channels}, 8, 4, {stride}), nn.BatchNorm2d(8), nn.ReLU(),
            nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU(), nn.Conv2d(8, 16, 1), nn.ReLU(),
        )
        self.head = nn.Linear(16, 3)

    def forward(self, {name}):
        return self.head(self.convs({name}).mean((2, 3)))
"""
FEATURES = """\
import torch
from torch.utils.data import DataLoader, TensorDataset


def features(count, seed):
    rng, words = torch.Generator().manual_seed(seed), torch.arange(count) % 3
    ripples = torch.cos(torch.arange(49)[:, None] * words[:, None, None, None] * 1.2)
    return 8 * ripples + 4 * torch.randn(count, 1, 49, 10, generator=rng) - 10, words


def loader():
    return DataLoader(TensorDataset(*features(200, 1)), batch_size=32)
"""
TEXTS = [
    "The train leaves at noon.",
    "We sell red shoes.",
    "How do I reset my password?",
    "A dog barks in the garden.",
    "Heavy rain is expected tomorrow.",
    "Crème brûlée <b>costs</b> €4.50",
]
# The gate never saw these. They have accents, other scripts, no token, and more tokens than the model takes.
QUERIES = ["I can't log in!", "Will it be wet?", "NAÏVE dessert 甜点 🍮", " ", "puppies and kittens, " * 30]


class Recipe:
    def __init__(self, heading, folder, environment):
        sections = (ROOT / "docs" / "recipes.md").read_text().split("\n## ")
        [section] = [text for text in sections if text.startswith(heading)]
        self.blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
        self.folder, self._environment = folder, environment

    def run(self, script, given=None):
        options = {"cwd": self.folder, "env": self._environment, "input": given, "text": True}
        done = subprocess.run(["bash", "-ec", script], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        if script == self.blocks["sh"]:
            assert ("dynamo" in done.stderr) == ("PYTHONPATH" in self._environment)
        return done.stdout

    def train(self, name, source, x, classes):
        (self.folder / f"{name}.py").write_text(source)
        network = runpy.run_path(str(self.folder / f"{name}.py"))["Net"]()
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(60):
            optimiser.zero_grad()
            F.cross_entropy(network(x), classes).backward()
            optimiser.step()
        torch.save(network.state_dict(), self.folder / f"{name}.pth")


@pytest.fixture
def recipe_for(request, tmp_path, tmp_path_factory):
    """Each recipe runs from the wheel. The quickest also runs from git, on PyTorch's other exporter."""
    source = getattr(request, "param", "wheel")
    environment = installed(source, tmp_path_factory) | {"npm_config_prefer_offline": "true"}
    if source == "git":
        environment["PYTHONPATH"] = str(ROOT / "tests/capture/broken_torchscript")
    return lambda heading: Recipe(heading, tmp_path, environment)


def test_an_image_classifier_for_android(recipe_for, tmp_path):
    recipe, rng = recipe_for("An image classifier"), np.random.default_rng(0)
    classes = np.arange(93) % 3
    photos = (rng.uniform(0, 150, (93, 96, 96, 3)) + 100 * np.eye(3)[classes, None, None]).astype(np.uint8)
    (tmp_path / "photos").mkdir()
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / ("photos" if index > 2 else "") / f"{index}.jpg")
    (tmp_path / "labels.txt").write_text("poppy\nfern\ncornflower\n")
    x = torch.tensor((photos[3:21] / 255 - 0.45) / 0.225).float().permute(0, 3, 1, 2)
    recipe.train(
        "flowers", NETWORK.format(channels=3, stride=4, name="image"), x, torch.tensor(classes[3:21])
    )

    output = recipe.run(recipe.blocks["sh"])
    assert ("image uint8 (1,96,96,3)" in output, "1 of 1 models pass" in output) == (True, True)
    assert "MediaPipe  takes its input and outputs as they are" in output
    with zipfile.ZipFile(tmp_path / "assets" / "flowers.tflite") as metadata:
        assert metadata.read(metadata.namelist()[0]).split() == [b"poppy", b"fern", b"cornflower"]
    (tmp_path / "classify.py").write_text(recipe.blocks["python"])
    assert recipe.run("for n in 0 1 2; do python classify.py $n.jpg; done").split() == ["0", "1", "2"]


def test_a_keyword_spotter_for_a_microcontroller(recipe_for, tmp_path):
    recipe = recipe_for("A keyword spotter")
    (tmp_path / "data.py").write_text(FEATURES)
    (tmp_path / "listen.c").write_text(recipe.blocks["c"])
    features = runpy.run_path(str(tmp_path / "data.py"))["features"]
    recipe.train("kws", NETWORK.format(channels=1, stride=2, name="mfcc"), *features(48, 0))

    assert "instructions" in recipe.run(recipe.blocks["sh"])
    for mfcc, word in zip(*features(6, 2), strict=True):
        assert int(recipe.run("./listen", " ".join(map(str, mfcc.flatten().tolist())))) == word


@pytest.fixture
def browser():
    yield from browser_for_tests()


@pytest.mark.parametrize("recipe_for", ["wheel", "git"], indirect=True)
def test_a_policy_in_a_web_page(recipe_for, tmp_path, browser):
    from stable_baselines3 import PPO

    recipe, agent = recipe_for("An RL policy"), PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0)
    agent.learn(1024).save(tmp_path / "cartpole")
    recipe.run(recipe.blocks["sh"])
    (tmp_path / "site" / "index.html").write_text(recipe.blocks["html"])
    action, _ = agent.predict(np.float32([0, 0, 0.1, 0.5]), deterministic=True)
    with serving(tmp_path / "site") as server, browser.new_page() as page:
        page.goto(server.url)
        assert (
            page.wait_for_selector("output:not(:empty)").inner_text()
            == f"push {'right' if action else 'left'}"
        )


def test_semantic_search_in_a_web_page(recipe_for, tmp_path, browser, monkeypatch):
    from sentence_transformers import SentenceTransformer

    recipe, project = recipe_for("Semantic search"), tmp_path / "qship.toml"
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS) + "\n")
    recipe.run(recipe.blocks["sh"])
    monkeypatch.chdir(tmp_path)
    (entry,), lock = read_entries(project, []), Lock(project)
    name, _, commit = lock.pinned(entry).as_posix().partition("@")
    assert (name, len(commit), lock.changes_since_build(entry)) == (entry.model.as_posix(), 40, [])
    library = SentenceTransformer(name.removeprefix("hf:"), revision=commit, device="cpu")
    library.max_seq_length = 64
    queries, texts = library.encode(QUERIES), library.encode(TEXTS)

    html = recipe.blocks["html"].replace("</script>", "globalThis.embed = embed;</script>")
    (tmp_path / "site" / "index.html").write_text(html)
    with serving(tmp_path / "site") as server, browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.goto(server.url)
        for query, scores in zip(QUERIES, queries @ texts.T, strict=True):
            page.get_by_role("searchbox").fill(query)
            assert page.get_by_role("listitem").all_inner_texts() == [TEXTS[n] for n in np.argsort(-scores)]
        embeddings = page.evaluate("(texts) => texts.map((text) => [...embed(text)])", QUERIES + TEXTS)
    np.testing.assert_allclose(embeddings, [*queries, *texts], atol=1e-5)

    project.write_text(project.read_text().replace(f'"{name}"', f'"{name}@v2"'))
    (entry,) = read_entries(project, [])
    assert lock.pinned(entry) == entry.model
    assert "another model" in lock.changes_since_build(entry)[0]


def test_a_detector_on_a_raspberry_pi(recipe_for, tmp_path):
    recipe = recipe_for("A detector")
    shutil.copy(detector.__file__, tmp_path / "shapes.py")
    torch.save(detector.trained().state_dict(), tmp_path / "shapes.pth")
    (tmp_path / "detect.c").write_text(recipe.blocks["c"])
    (tmp_path / "photos").mkdir()
    photos = (255 * detector.pictures(144, 0)).round().byte().permute(0, 2, 3, 1).contiguous()
    for index, photo in enumerate(photos[16:]):
        Image.fromarray(photo.numpy()).save(tmp_path / "photos" / f"{index}.png")
    (tmp_path / "frames.rgb").write_bytes(photos[:16].numpy().tobytes())

    assert "cortex-a76" in recipe.run(recipe.blocks["sh"])
    found = np.loadtxt(recipe.run("qemu-aarch64 -cpu cortex-a76 detect < frames.rgb").splitlines())
    with torch.no_grad():
        heads = detector.trained()(photos[:16].permute(0, 3, 1, 2) / 255).numpy()
    kept = [
        any(overlap(box, row[3:]) > 0.8 for row in found if tuple(row[:2]) == (frame, label))
        for frame, head in enumerate(heads)
        for box, _, label in zip(*wanted(head), strict=True)
    ]
    assert len(kept) > 20 and np.mean(kept) > 0.9 and len(found) < 1.1 * len(kept)
