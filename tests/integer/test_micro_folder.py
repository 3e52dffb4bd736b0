"""The folder of `export c`, built as firmware would build it."""

import re
import subprocess
from pathlib import Path

import cmake
import numpy as np
import pytest
import torch
from torch import nn

from export.backends.micro.arena import arena_for
from export.backends.micro.backend import Micro
from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from qship.settings.compiling import CSettings
from tests.integer.networks import pictures, resnet8, settled

LABELS = ['a "quote" \\', "*/ ??/", "chât1"]
# Micro's sources are on no registry. This has its interface, and copies the input to the output.
STAND_IN = """#pragma once
#include "tensorflow/lite/c/c_api_types.h"
#define TF_LITE_ENSURE_STATUS(a) if (TfLiteStatus status = (a)) return status
struct TfLiteTensor { struct { char raw[64]; } data; };
namespace tflite {
inline const void* GetModel(const void* bytes) { return bytes; }
template <int N> struct MicroMutableOpResolver { TfLiteStatus AddFullyConnected() { return kTfLiteOk; } };
struct MicroInterpreter {
  template <class R> MicroInterpreter(const void*, R&, uint8_t*, size_t size) : size(size) {}
  TfLiteStatus AllocateTensors() { return kTfLiteOk; }
  TfLiteStatus Invoke() { y = x; return kTfLiteOk; }
  TfLiteTensor* input(int) { return &x; }
  TfLiteTensor* output(int) { return &y; }
  size_t arena_used_bytes() { return size; }
  size_t size; TfLiteTensor x, y;
};
}
"""
FIRMWARE = """#include <stdio.h>
#include "linear.h"
int main(void) {
  int8_t x[LINEAR_IN_INPUT_COUNT] = {1, -2, 3, 4}, y[LINEAR_OUT_OUTPUT_COUNT];
  if (!linear_run(x, y) || linear_set_up() || linear_set_up() || linear_run(x, y)) return 1;
  printf("%d %.9g %d ", y[1], LINEAR_OUT_OUTPUT_SCALE, LINEAR_OUT_OUTPUT_ZERO_POINT);
  printf("%d\\n", (int)linear_arena_used());
  for (int i = 0; i < 3; i++) puts(linear_out_output_labels[i]);
}
"""
PROJECT = """cmake_minimum_required(VERSION 3.13)
project(firmware C CXX)
add_compile_options(-Wall -Wextra -Werror -pedantic)
add_library(tflite-micro INTERFACE)
target_include_directories(tflite-micro INTERFACE micro)
add_subdirectory(shipped_c)
add_executable(firmware main.c)
target_link_libraries(firmware linear_model)
"""


@pytest.fixture(autouse=True)
def _needs_micro(micro):
    if not micro:
        pytest.skip("tflite-micro has no build for this platform")


@pytest.fixture
def layer():
    linear = nn.Linear(4, 3)
    linear.bias.data = torch.tensor([-3.0, 0, 3])
    return linear


@pytest.fixture
def folder(layer, ship, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("\n".join(LABELS), "utf-8")
    keywords = {
        "precision": "int8-full",
        "labels": labels,
        "inputs": {"x": torch.rand(400, layer.in_features) * 2 - 1},
    }
    return ship(layer, target="c", **keywords).path


def test_c_firmware_builds_with_cmake_and_calls_it(folder, tmp_path):
    headers = {
        "c/c_api_types.h": "#pragma once\ntypedef enum { kTfLiteOk, kTfLiteError } TfLiteStatus;\n",
        "micro/micro_mutable_op_resolver.h": STAND_IN,
        "micro/micro_interpreter.h": "",
    }
    files = {f"micro/tensorflow/lite/{name}": text for name, text in headers.items()}
    for name, text in (files | {"main.c": FIRMWARE, "CMakeLists.txt": PROJECT}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for arguments in (["-B", "build"], ["--build", "build"]):
        subprocess.run([Path(cmake.CMAKE_BIN_DIR, "cmake"), *arguments], cwd=tmp_path, check=True)
    numbers, *labels = subprocess.check_output(tmp_path / "build/firmware").decode().splitlines()
    file = ModelFile.read(folder)
    (port,), arena = file.contract.outputs, Micro(CSettings()).ram(file, folder)
    np.testing.assert_allclose(list(map(float, numbers.split())), [-2, port.scale, port.zero_point, arena])
    assert labels == LABELS


def test_the_folder_is_read_back(layer, folder, check):
    assert check(layer, folder, runtimes=["micro"]).passed
    file = Micro(CSettings()).reopen(folder)
    assert (file.kind, file.precision, list(file.contract.outputs[0].labels)) == (
        "tflite",
        "int8-full",
        LABELS,
    )
    source = folder / "linear.c"
    source.write_text(re.sub(r"\n0x.*\n", "\n", source.read_text(), count=1))
    with pytest.raises(BadInputError, match="cut short"):
        ModelFile.read(folder)


def test_a_tflite_file_as_model(ship, quantise, tmp_path):
    path, samples = tmp_path / "a.tflite", torch.randn(16, 4)
    path.write_bytes(quantise(nn.Linear(4, 3), samples, precision="int8-full").file.content)
    with pytest.raises(CheckFailedError, match="over --max-ram 500"):
        ship(path, target="c", max_ram=500)
    assert not (tmp_path / "shipped_c").exists()
    assert ModelFile.read(ship(path, target="c", max_ram=5000).path).content == path.read_bytes()
    path.write_bytes(quantise(nn.Linear(4, 3), samples, precision="fp16").file.content)
    with pytest.raises(BadInputError, match="Micro, which lacks fp16 weights"):
        ship(path, target="c")


def test_the_arena_has_room_for_the_patches_of_optimised_convs(quantise, workers):
    samples = pictures(8, 3, 16, 16)
    arena = arena_for(quantise(settled(resnet8(), samples), samples, precision="int8-full").file, workers)
    two_patches_in_int16 = 2 * (3 * 3 * 64) * 2
    assert two_patches_in_int16 < arena.size - arena.least < 2 * two_patches_in_int16
