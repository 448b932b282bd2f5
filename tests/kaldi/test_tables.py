import gzip
import pickle
import re
from pathlib import Path

import kaldi_native_io
import kaldifst
import kaldiio
import numpy as np
import pytest
import soundfile
import torch

from harken import kaldi
from harken.errors import ConfigError, DataError
from harken.kaldi.lookahead import read_words
from harken.kaldi.mapped_fst import map_fst

MATRIX = np.arange(40, dtype=np.float32).reshape(10, 4)
FST_TEXT = "1\t0\t3\t4\t0.5\n1\t1\t0\t0\n0\t2.25\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(wspecifier, values, **options):
    with kaldi.TableWriter(wspecifier, **options) as writer:
        for key, value in values.items():
            writer.write(key, value)


def random_matrices(seed, count=30):
    random = np.random.default_rng(seed)
    shapes = [
        (rows, random.integers(1, 20))
        for rows in (*range(1, 11), *random.integers(11, 300, count - 10))
    ]
    matrices = [
        random.normal(random.normal(0, 50), 10 ** random.uniform(-3, 2), shape) for shape in shapes
    ]
    matrices[-1][:, 0], matrices[-2][:] = 7, matrices[-2].round()
    return {f"u{number}": matrix.astype(np.float32) for number, matrix in enumerate(matrices)}


@pytest.mark.parametrize("method", range(1, 8))
def test_compression_gives_the_bytes_and_values_of_kaldis_own_code(method):
    matrices = random_matrices(method)
    write("ark:ours.ark", matrices, compression_method=method)
    with kaldi_native_io.CompressedMatrixWriter("ark:theirs.ark") as writer:
        for key, matrix in matrices.items():
            writer.write(key, matrix, kaldi_native_io.CompressionMethod(method))
    assert Path("ours.ark").read_bytes() == Path("theirs.ark").read_bytes()
    ours = dict(kaldi.read_table("ark:ours.ark"))
    with kaldi_native_io.SequentialFloatMatrixReader("ark:ours.ark") as reader:
        for key, expected in reader:
            np.testing.assert_array_equal(ours.pop(key), expected)
    assert not ours


@pytest.mark.parametrize("form", ["ark", "ark,t"])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("FloatMatrix", [MATRIX / 7, np.float32([[1e-20, -3e12, np.inf]])]),
        ("DoubleMatrix", [MATRIX.astype(float) / 7]),
        ("FloatVector", [MATRIX[1] / 7, MATRIX[0, :0]]),
        ("DoubleVector", [MATRIX[1].astype(float) / 7]),
        ("Int32Vector", [[], [4, 4, -1, 2**31 - 1], [0]]),
        ("Int32", [4, -1, 0]),
        ("Float", [0.25, 3.0]),
        ("Posterior", [[[(4, 0.25), (9, 0.75)], []], [[(1, 1.0)]]]),
        ("Token", ["speaker-é"]),
    ],
)
def test_every_kind_is_written_as_kaldi_does_and_read_back(kind, values, form):
    table = {f"k{number}": value for number, value in enumerate(values)}
    write(f"{form},scp:ours.ark,ours.scp", table)
    with getattr(kaldi_native_io, f"{kind}Writer")(f"{form},scp:peer.ark,peer.scp") as writer:
        for key, value in table.items():
            writer.write(key, value)
    assert Path("ours.ark").read_bytes() == Path("peer.ark").read_bytes()
    assert Path("ours.scp").read_text() == Path("peer.scp").read_text().replace("peer", "ours")
    # The bytes do not tell these from other kinds.
    named = {"Float": "float", "Token": "token", "Int32": "int" if form == "ark,t" else None}
    for rspecifier in ("ark:ours.ark", "scp:ours.scp"):
        read = dict(kaldi.read_table(rspecifier, named.get(kind)))
        assert list(read) == list(table)
        for key, value in table.items():
            if kind.endswith(("Vector", "Matrix")):
                assert np.shape(read[key]) == np.shape(value)
                np.testing.assert_allclose(read[key], value, rtol=1e-6)
            else:
                assert read[key] == value


def test_words_end_in_a_space_as_in_kaldi_and_may_start_with_a_bracket():
    write("ark:text", {"u": ["[noise]", "1", "two"]})
    assert Path("text").read_text() == "u [noise] 1 two \n"
    assert dict(kaldi.read_table("ark:text")) == {"u": ["[noise]", "1", "two"]}


def test_kaldiio_reads_ours_and_we_read_its():
    matrices = random_matrices(0)
    write("ark,scp:a.ark,a.scp", {key: torch.from_numpy(each) for key, each in matrices.items()})
    kaldiio.save_ark("b.ark", dict(kaldiio.load_scp("a.scp")))
    for table in (kaldi.open_table("ark:b.ark"), kaldi.open_table("ark:cat b.ark |")):
        table = pickle.loads(pickle.dumps(table))
        assert list(table) == list(matrices) and "absent" not in table
        for key in reversed(matrices):
            np.testing.assert_array_equal(table[key], matrices[key])


def test_waves_and_fsts_come_back():
    wave = kaldi.Wave(np.int16([[1, -2, 3], [4, 5, -32768]]), 8000)
    write("ark,scp:w.ark,w.scp", {"a": wave, "b": wave})
    rate, samples = kaldiio.load_scp("w.scp")["b"]
    assert (rate, samples.T.tolist()) == (8000, wave.samples.tolist())
    waves = [wave.samples.tolist() for _, wave in kaldi.read_table("ark:w.ark")]
    assert waves == [samples.T.tolist()] * 2
    Path("g.txt").write_text(FST_TEXT)
    fst = kaldi.read_object("g.txt", "fst")
    assert (fst.start, fst.arcs_of(1).tolist()) == (1, [(3, 4, 0.5, 0), (0, 0, 0, 1)])
    for form in ("ark", "ark,t"):
        write(f"{form}:g.ark", {"a": fst, "b": fst})
        assert [each.to_text() for _, each in kaldi.read_table("ark:g.ark")] == [FST_TEXT] * 2


def test_symbol_tables_longer_than_a_block_are_read_and_their_damage_is_named():
    words, table = [f"w{label}" for label in range(9000)], kaldifst.SymbolTable("n" * 5000)
    for label, word in enumerate(words):
        table.add_symbol(word, label)
    fst = kaldifst.compile("0 1 3 4\n1\n")
    fst.input_symbols = fst.output_symbols = table
    fst.write(str(path := Path("G.fst")))
    assert read_words(path) == words
    for copy in (map_fst(path).to_fst(), kaldi.read_object(path)):
        assert copy.to_text() == "0\t1\t3\t4\n1\n"
    Path("cut.fst").write_bytes(path.read_bytes()[:-500])
    for read in (map_fst, kaldi.read_object):
        with pytest.raises(kaldi.Error, match="symbols are cut short"):
            read(Path("cut.fst"))


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ("2:5", MATRIX[2:6]),
        ("0:0,3:3", MATRIX[:1, 3:]),
        (":,1:2", MATRIX[:, 1:3]),
        ("8:12", MATRIX[8:]),
        *[(bad, None) for bad in ("8:13", "5:2", "10:11", ":,0:4", "-1:2", "", "1", "0:1,0:1,0:1")],
    ],
)
def test_ranges_include_both_ends(bounds, expected):
    write("ark:a.ark", {"u": MATRIX})
    Path("a.scp").write_text(f"part a.ark:2[{bounds}]\n")
    if expected is None:
        with pytest.raises(kaldi.Error, match=r"key 'part'.*range"):
            list(kaldi.read_table("scp:a.scp"))
    else:
        np.testing.assert_array_equal(kaldi.open_table("scp:a.scp")["part"], expected)


def test_pipes_in_both_directions_and_gzip_without_one():
    big = {"u": np.ones((5000, 1000), np.float32)}
    write("ark:| gzip -1 > a.gz", big)
    for rspecifier in ("ark:gunzip -c a.gz |", "ark,s,cs:a.gz"):
        np.testing.assert_array_equal(kaldi.open_table(rspecifier)["u"], big["u"])
    Path("a.gz").write_bytes(gzip.compress(b"u 1 2\n" * 99)[:-9])
    with pytest.raises(kaldi.Error, match="Copy the file again"):
        list(kaldi.read_table("ark:a.gz"))


def test_a_commands_warning_passes_and_its_failure_is_shown():
    write("ark:a.ark", {"u": MATRIX})
    assert len(list(kaldi.read_table("ark:echo careful >&2; cat a.ark |"))) == 1
    for command in ("cat a.ark", "head -c 30 a.ark"):
        with pytest.raises(kaldi.Error, match="status 3: no disk"):
            list(kaldi.read_table(f"ark:{command}; echo no disk >&2; exit 3 |"))
    for status, message in ((4, "status 4"), (0, "stopped reading")):
        with pytest.raises(kaldi.Error, match=message):
            write(f"ark:| exit {status}", {"u": np.ones((999, 999))})


def test_commands_in_a_script_run_only_when_allowed():
    kaldi.write_object("m.mat", MATRIX)
    Path("a.scp").write_text("u touch ran; cat m.mat |[0:1]\n")
    with pytest.raises(DataError, match="allow_commands"):
        list(kaldi.read_table("scp,p:a.scp"))
    assert not Path("ran").exists()
    assert kaldi.open_table("scp:a.scp", allow_commands=True)["u"].shape == (2, 4)


@pytest.mark.parametrize(
    "wspecifier",
    [
        "scp,ark:a.scp,a.ark",
        "ark,scp:a.ark",
        "a.ark",
        "ark,x:a.ark",
        "ark,scp:a,./a",
        "ark,scp:-,a.scp",
    ],
)
def test_a_doubtful_wspecifier_is_refused_before_anything_is_written(wspecifier):
    with pytest.raises(ConfigError, match="Write it as in"):
        kaldi.TableWriter(wspecifier)
    assert not list(Path().iterdir())


def test_options_may_come_in_any_order_that_kaldi_takes():
    write("t,ark,f,scp:a.ark,a.scp", {"u": [1, 2]})
    assert (Path("a.ark").read_text(), Path("a.scp").read_text()) == ("u 1 2 \n", "u a.ark:2\n")


def test_a_failed_write_leaves_the_earlier_files():
    write("ark,scp:a.ark,a.scp", {"old": MATRIX})
    for key, value in (
        ("two words", MATRIX),
        ("u", np.zeros((2, 2, 2))),
        ("u", [2**31]),
        ("u", "a b"),
    ):
        with pytest.raises(DataError):
            write("ark,scp:a.ark,a.scp", {"fine": MATRIX, key: value})
    assert list(kaldi.open_table("scp:a.scp")) == ["old"]
    assert sorted(path.name for path in Path().iterdir()) == ["a.ark", "a.scp"]


def test_links_devices_and_unclosed_writers_are_written_through():
    Path("link.ark").symlink_to("disk/real.ark")
    kaldi.TableWriter("ark:link.ark").write("u", MATRIX)
    assert Path("link.ark").is_symlink() and list(kaldi.open_table("ark:disk/real.ark")) == ["u"]
    write("ark:/dev/null", {"u": MATRIX})
    assert Path("/dev/null").is_char_device()


def test_a_forgotten_writer_replaces_nothing():
    write("ark:a.ark", {"old": MATRIX})
    kaldi.TableWriter("ark:a.ark").write("half", MATRIX)
    assert list(kaldi.open_table("ark:a.ark")) == ["old"]
    assert [path.name for path in Path().iterdir()] == ["a.ark"]


def test_floats_in_waves_have_the_scale_that_they_have_everywhere():
    write("ark:a.ark", {"u": kaldi.Wave(np.float32([0.5, -1, 1]), 8000)})
    assert kaldi.open_table("ark:a.ark")["u"].samples.tolist() == [[16384, -32768, 32767]]
    soundfile.write("deep.wav", [0.5, -0.25], 8000, "PCM_24")
    assert kaldi.read_object("deep.wav").samples.tolist() == [[0.5, -0.25]]
    with pytest.raises(DataError, match="Convert to int16"):
        write("ark:a.ark", {"u": kaldi.Wave(np.float32([900, 0]), 8000)})


def test_a_wrong_guess_at_the_kind_says_so():
    Path("utt2dur").write_text("a 4\nb 2.5\n")
    with pytest.raises(kaldi.Error, match="name their kind"):
        kaldi.open_table("ark:utt2dur")
    assert dict(kaldi.open_table("ark:utt2dur", "float")) == {"a": 4, "b": 2.5}


def test_a_script_names_a_file_for_each_value():
    Path("out.scp").write_text("u one.mat\n")
    write("scp:out.scp", {"u": MATRIX})
    np.testing.assert_array_equal(kaldiio.load_mat("one.mat"), MATRIX)


def test_relative_paths_may_start_at_the_recipes_folder(monkeypatch):
    write("ark,scp:mfcc/a.ark,data/train/feats.scp", {"u": MATRIX})
    monkeypatch.chdir("mfcc")
    assert kaldi.open_table("scp:../data/train/feats.scp")["u"].shape == MATRIX.shape


def test_damage_is_located_and_permissive_reading_says_what_it_skips(caplog):
    write("ark,scp:a.ark,a.scp", {"a": MATRIX, "b": MATRIX})
    Path("a.ark").write_bytes(Path("a.ark").read_bytes()[:-10])
    message = "a.ark, byte 194: expected 160 bytes of a matrix, but the file ends after 150"
    for rspecifier in ("ark:a.ark", "scp:a.scp"):
        with pytest.raises(kaldi.Error, match=re.escape(message)):
            list(kaldi.read_table(rspecifier))
    logger = kaldi.tables._log
    logger.addHandler(caplog.handler)
    try:
        for rspecifier in ("ark,p:a.ark", "scp,p:a.scp"):
            assert list(kaldi.open_table(rspecifier)) == ["a"]
    finally:
        logger.removeHandler(caplog.handler)
    assert message in caplog.text


@pytest.mark.parametrize("rspecifier", ["ark:a.ark", "ark:cat a.ark |"])
@pytest.mark.parametrize(
    "header", [b"FM \4\xff\xff\xff\x7f\4\xff\xff\xff\x3f", b"DV \4\xff\xff\xff\x7f"]
)
def test_a_huge_size_takes_no_memory(header, rspecifier):
    Path("a.ark").write_bytes(b"u \0B" + header + bytes(100))
    with pytest.raises(kaldi.Error, match="the file ends after 100"):
        list(kaldi.read_table(rspecifier))


def test_a_repeated_key_is_refused_by_key_and_kept_in_order():
    Path("a.ark").write_text("u 1\nu 2\n")
    assert [value.tolist() for _, value in kaldi.read_table("ark:a.ark")] == [[1], [2]]
    with pytest.raises(kaldi.Error, match="'u' twice"):
        kaldi.open_table("ark:a.ark")


def test_text_as_people_type_it():
    Path("a.ark").write_bytes(b"\xef\xbb\xbfa\t[\r\n 1 2\r\n\r\n 3 4e0]\r\n\r\nb [5 6]")
    assert {key: value.tolist() for key, value in kaldi.read_table("ark:a.ark")} == {
        "a": [[1, 2], [3, 4]],
        "b": [[5, 6]],
    }
    Path("a.ark").write_text("a [\n 1 2\n 3 ]\n")
    with pytest.raises(kaldi.Error, match="number of columns changed"):
        list(kaldi.read_table("ark:a.ark"))


def test_a_configuration_is_read_as_kaldi_reads_it():
    Path("a.conf").write_text(
        "# hires\n--use-energy=false  # none\n\n--Num_Ceps=13\n--num-ceps=40\n"
        "--high-freq=-400.5 --htk-compat\n--window-type='hamming'\n"
    )
    assert kaldi.read_conf("a.conf") == {
        "use_energy": False,
        "num_ceps": 40,
        "high_freq": -400.5,
        "htk_compat": True,
        "window_type": "hamming",
    }
    Path("a.conf").write_text("--dither=0\nbeam=13\n")
    with pytest.raises(ConfigError, match="line 2: 'beam=13' is not an option"):
        kaldi.read_conf("a.conf")


@pytest.mark.full
@pytest.mark.parametrize("method", range(1, 8))
def test_compression_gives_the_bytes_of_copy_feats(method, kaldi_programs):
    matrices = random_matrices(10 + method, 200)
    write("ark:plain.ark", matrices)
    write("ark:ours.ark", matrices, compression_method=method)
    command = f"copy-feats --compress=true --compression-method={method} ark:plain.ark ark:-"
    assert Path("ours.ark").read_bytes() == kaldi_programs.run(command)
