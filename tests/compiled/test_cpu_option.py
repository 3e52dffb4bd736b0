"""`--cpu`, as users meet it."""

import shutil

import pytest
import torch
from torch import nn

from export.backends.c import backend
from qship import BadInputError, CheckFailedError, NotInstalledError


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 3))


def shipped(ship, cpu, **more):
    return ship(network(), input_shapes=[(1, 3, 6, 6)], target="c", standalone=True, cpu=cpu, **more)


def test_a_relative_gets_the_same_kernels(ship, check):
    folder = shipped(ship, "cortex-a55").path
    (result,) = check(network(), folder, runtimes="cortex-a76", input_shapes=[(1, 3, 6, 6)]).results
    products = 8 * 36 * 27
    assert result.status == "pass" and products / 4 < result.measurements["instructions"] < 2 * products


def test_native_code_passes_the_gate(ship):
    assert shipped(ship, "native").max_error < 1e-4


def test_a_fault_that_only_the_target_shows_is_caught(ship, monkeypatch):
    c_sources = backend.c_sources

    def damaged(*arguments):
        model = c_sources(*arguments)
        (name, text), _ = model.files.items()
        model.files[name] = text.replace(b"vfmaq_f32", b"vfmsq_f32")
        return model

    monkeypatch.setattr(backend, "c_sources", damaged)
    with pytest.raises(CheckFailedError, match=r"fails on cortex-a72.*differs"):
        shipped(ship, "cortex-a72")


def test_a_missing_emulator_is_named(ship, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None if name.startswith("qemu") else "/bin/sh")
    with pytest.raises(NotInstalledError, match="apt install qemu-user"):
        shipped(ship, "rv32")


def test_wrong_names_are_refused(ship):
    with pytest.raises(BadInputError, match=r"(?s)no cpu 'pentium'.*cortex-m55"):
        shipped(ship, "pentium")
    with pytest.raises(BadInputError, match="Add --standalone"):
        ship(network(), input_shapes=[(1, 3, 6, 6)], target="c", cpu="rv32")
