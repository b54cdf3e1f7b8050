import pytest

from shardmill import ShardmillError, params

CLEAN = """download: {}
tokenize: {}
materialize:
  arrays: {input: arrays.npz, reader: npz, format: zarr}
partition:
  skewed:
    dataset: arrays
    scheme: dirichlet
    clients: 10
    alpha: 0.001
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
        return params.load(tmp_path / "params.yaml")

    return load


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", '"0.001"').replace("10", "'10'"),
        "mine: &ten 10\n" + CLEAN.replace("clients: 10", "clients: *ten"),
    ],
    ids=["windows", "exponent", "quoted", "alias"],
)
def test_a_file_as_people_type_it_means_the_same(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alpha", "alhpa", r"line 10, partition\.skewed\.alhpa: .* Did you mean 'alpha'"),
        ("dirichlet", "dirchlet", r"line 8, .* Did you mean 'dirichlet'"),
        ("zarr", "zar", r"line 4, materialize\.arrays\.format: .* Did you mean 'zarr'"),
        ("format: zarr", "split: {test_from: 2024-03-01}", r'line 4, .*test_from: .* "2024-03-01"'),
        ("format: zarr", "label_map: {1: a, b: a}", "line 4, .* Put the numbers in quotes"),
        ("reader", "raeder", "Did you mean 'reader'"),
        ("materialize", "materialise", "line 3, .* Did you mean 'materialize'"),
        ("download: {}\n", "", "Add the line `download: {}`"),
        ("tokenize: {}", "tokenize:", "an empty one is `{}`"),
        ("skewed", "2027", "starts with a letter"),
        ("skewed", "alpha0.5", "only letters"),
        ("clients: 10", "clients: ten", r"line 9, partition\.skewed\.clients"),
        ("clients: 10", "clients: 10\n    clients: 20", "line 10.*duplicate key"),
        ("    clients", "\tclients", "line 9.*not valid YAML"),
        ("format: zarr", "compression: zstd", "use `compression: gzip`"),
    ],
)
def test_a_mistake_gets_its_place_and_remedy(load, old, new, message):
    with pytest.raises(ShardmillError, match=message):
        load(CLEAN.replace(old, new))


def test_utf_16_is_named(load):
    with pytest.raises(ShardmillError, match="Save it as UTF-8"):
        load(CLEAN, "utf-16")


def test_files_past_the_limits_are_refused(load):
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    for text in ("a0: &a0 [x]\n" + doubling, "#" * (1 << 20) + "\n"):
        with pytest.raises(ShardmillError, match="1 MiB and 200,000 values"):
            load(text + CLEAN)
    with pytest.raises(ShardmillError, match="too deeply"):
        load("deep: " + "[" * 600 + "]" * 600)
