"""--inputs as tables, sound, text and saved tensors."""

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

from qship import BadInputError
from qship.dimensions import Dimension
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
from qship.settings.compiling import WasmSettings
from verify.completing import completed
from verify.readers.sounds import GivenSounds, resampled
from verify.readers.tables import GivenTable
from verify.readers.tensors import given_tensors
from verify.readers.texts import read_texts

VALUES = [[1.5, -2, 1200.25], [0.25, 4, 7], [3, 0.5, -6]]
BATCH = Dimension.of("batch", range(1, 513))


def stored(given, *shapes, dtype="float32"):
    specs = [TensorSpec(f"input{at}", shape, dtype) for at, shape in enumerate(shapes)]
    store = given.stored_for(specs, None, 0)
    return [np.concatenate(x)[:, 0] for x in zip(*store.chunks(np.arange(len(store.arrivals))), strict=True)]


def table(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "samples.csv").write_bytes(text.encode(encoding))
    return GivenTable(path, 0)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,1200.25\n0.25,4,7\n3,0.5,-6",
        "# a b c\n1.5e+00 -2 1200.25\n.25   4 7\n3 0.5 -6\n",
        "x,y,z\r\n1.5,-2,1200.25\r\n\r\n,,\r\n0.25,4,7\r\n3,0.5,-6\r\n",
        "a,b,c,y\n1.5,-2,1200.25,0\n0.25,4,7,1\n3,0.5,-6,0\n",
        ",0,1,2\n0,1.5,-2,1200.25\n1,0.25,4,7\n2,3,0.5,-6\n",
        "id,a,kind,b,c,Label\n1,1.5,cat,-2,1200.25,0\n2,0.25,dog,4,7,1\n3,3,cat,0.5,-6,0\n",
        "sep=;\nReadings of 2024\n\na;b;c\n1,5;\N{MINUS SIGN}2;1.200,25\n0,25;4;7\n3;0,5;-6\n",
        'a,b,c,\n1.5,-2,"1,200.25",\n0.25,4,7,\n9,n/a,9,\n3,0.5,-6,\n',
        "a\tb\tc\n1.5\t-2\t1200.25\na\tb\tc\n0.25\t4\t7\n3\t0.5\t-6\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_read_however_it_was_saved(tmp_path, text, encoding):
    assert stored(table(tmp_path, text, encoding), (1, 3))[0].tolist() == VALUES


def test_a_row_is_shared_among_inputs_and_rows_join_into_a_series(tmp_path):
    given = table(tmp_path, "time,x,y\n" + "".join(f"{t},{t + 0.5},{-t}\n" for t in range(7)))
    assert [x[2].tolist() for x in stored(given, (1, 1), (1, 1))] == [[2.5], [-2]]
    by_name = table(tmp_path, "input1,other,input0\n1,2,3\n4,5,6")
    assert [x[0].tolist() for x in stored(by_name, (1, 1), (1, 1))] == [[3], [1]]
    assert stored(given, (1, 3, 2))[0][1].tolist() == [[3.5, -3], [4.5, -4], [5.5, -5]]
    assert stored(given, (BATCH, 2))[0][2].tolist() == [2.5, -2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,c,d\n1,2,3,4\n5,6,7,8", r"4 columns of numbers \(a, b, c, d\)"),
        ("timestamp,x,y,z,activity\n0,1,2,3,9\n1,4,5,6,9", "5 columns of numbers"),
        ("a;b;c\n1,200;2;3\n4;5;6", "line 2: the comma in '1,200'"),
        ("Good morning\nGood night", "no table of numbers"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, cause):
    with pytest.raises(BadInputError, match=cause):
        stored(table(tmp_path, text), (1, 3))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffGood morning, all\r\n\r\n  It rains \r\n"),
        ("a.csv", 'label,text\n1,"Good morning, all"\n0,It rains\n'),
        ("a.tsv", "Good morning, all\tgreeting\nIt rains\tweather\n"),
    ],
)
def test_texts_come_from_lines_or_from_a_column(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_texts(tmp_path / name, 0) == [["Good morning, all"], ["It rains"]]


@pytest.mark.parametrize(
    "pair", [["who sat", "the cat sat on the mat"], ["谁坐在垫子上", "那只猫坐在垫子上"]]
)
def test_a_tsv_keeps_both_texts_of_a_pair(tmp_path, pair):
    (path := tmp_path / "a.tsv").write_text(
        "id\tquery\tpassage\tlabel\n" + "7\t{}\t{}\tyes\n".format(*pair) * 2, "utf-8"
    )
    assert read_texts(path, 0) == [pair, pair]


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_recording_is_mixed_down_and_cut_into_clips(tmp_path, subtype):
    wave = np.sin(np.arange(250) / 9) / 2
    soundfile.write(path := tmp_path / "a.wav", np.stack([wave * 1.5, wave / 2], axis=1), 8000, subtype)
    given = GivenSounds("sounds", [path], has_shape=True)
    np.testing.assert_allclose(stored(given, (1, 1, 100))[0], wave[:200].reshape(2, 1, 100), atol=1e-4)
    np.testing.assert_allclose(stored(given, (BATCH, 100))[0], wave[:200].reshape(2, 100), atol=1e-4)
    np.testing.assert_allclose(stored(given, (1, 300))[0], [np.pad(wave, (0, 50))], atol=1e-4)
    np.testing.assert_allclose(stored(given, (1, Dimension.of("n", range(1, 999))))[0], [wave], atol=1e-4)
    np.testing.assert_allclose(stored(given, (1, 250), dtype="int16")[0], [wave * 2**15], atol=2)
    with pytest.raises(BadInputError, match="not a waveform"):
        stored(given, (1, 40, 49))


def test_mixed_rates_are_refused_and_resampling_keeps_the_pitch(tmp_path):
    for rate in (8000, 16000):
        soundfile.write(tmp_path / f"{rate}.wav", np.zeros(100), rate)
    with pytest.raises(BadInputError, match="8,000 samples a second"):
        stored(GivenSounds("sounds", sorted(tmp_path.iterdir()), has_shape=True), (1, 100))
    high, low = (np.sin(2 * np.pi * 440 * np.arange(rate) / rate)[:, None] for rate in (44_100, 16_000))
    np.testing.assert_allclose(resampled(high, 44_100, 16_000), low, atol=1e-5)


@pytest.mark.parametrize("stated", [{"sample_rate": 16_000}, {"pin": {"sr": 16_000}}])
def test_recordings_are_brought_to_a_stated_rate(tmp_path, workers, stated):
    high, low = (np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2 for rate in (44_100, 16_000))
    soundfile.write(tmp_path / "a.wav", high, 44_100)
    given = completed(nn.Identity(), WasmSettings(inputs=tmp_path, **stated), workers).inputs
    assert given.readings()[0][0].shape == (1, 16_000)
    np.testing.assert_allclose(stored(given, (1, 16_000))[0], [low], atol=1e-4)


ROWS = torch.tensor(VALUES)


@pytest.mark.parametrize(
    "content",
    [ROWS, {"input0": ROWS, "y": torch.ones(3)}, (ROWS, torch.ones(3)), [ROWS, torch.ones(3)], list(ROWS)],
)
def test_saved_tensors_are_samples(tmp_path, workers, content):
    torch.save(content, path := tmp_path / "samples.pt")
    assert stored(given_tensors(path, False, 0, workers), (1, 3))[0].tolist() == VALUES


def test_saved_tensors_run_no_code(tmp_path, workers):
    torch.save(torch.utils.data.TensorDataset(ROWS), path := tmp_path / "samples.pt")
    with pytest.raises(BadInputError, match="--trust-pickle"):
        given_tensors(path, False, 0, workers)
    assert stored(given_tensors(path, True, 0, workers), (1, 3))[0].tolist() == VALUES


def test_a_table_and_recordings_give_the_shape_and_the_range(tmp_path, ship):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.uniform(-3, 5, (64, 4)), rng.integers(0, 99, 64)])
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header="a,b,c,d,label", comments="")
    (port,) = ModelFile.read(
        ship(nn.Linear(4, 1), inputs=tmp_path / "rows.csv", precision="int8").path
    ).contract.inputs
    assert port.stored.shape == (1, 4)
    assert -3 <= port.checked[0] < -2.5 and 4.5 < port.checked[1] <= 5
    (tmp_path / "clips").mkdir()
    for index in range(8):
        soundfile.write(tmp_path / f"clips/{index}.wav", rng.uniform(-0.5, 0.5, 64), 8000)
    network = nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2))
    (port,) = ModelFile.read(ship(network, inputs=tmp_path / "clips").path).contract.inputs
    assert (port.stored.shape, port.normalisation) == ((1, 1, 64), None)
