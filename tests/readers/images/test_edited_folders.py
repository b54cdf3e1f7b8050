"""What an edit to a folder of images makes a build decode again."""

import pytest

from layouts import encoded, noise
from shardmill import open_dataset
from shardmill.ingest import executor
from shardmill.readers.images.decoding import Decoder
from stored import put
from support import run_entry

ROWS, UNIT_ROWS = 120, 8


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """Build the input, check it against a clean build, and name the images that were decoded."""
    names, columns = [], Decoder.columns

    def noting(decoder, pictures, counts):
        names.extend(picture.name.rpartition("/in/")[2] for picture in pictures if picture.name)
        return columns(decoder, pictures, counts)

    def decoded(**options):
        options |= {"input": str(tmp_path / "in"), "reader": "image-folder"}
        options["unit_size"] = UNIT_ROWS * len(picture(0))
        clean = tmp_path / f"clean{len(list(tmp_path.iterdir()))}"
        run_entry("materialize", clean, clean / "out", **options)
        names.clear()
        run_entry("materialize", tmp_path, tmp_path / "out", **options)
        assert open_dataset(tmp_path / "out").manifest == open_dataset(clean / "out").manifest
        return list(names)

    monkeypatch.setattr(executor, "cores", lambda: 1)
    monkeypatch.setattr(Decoder, "columns", noting)
    for number in range(ROWS):
        put(tmp_path / f"in/{'ac'[number % 2]}/{number}.bmp", picture(number))
    return decoded


def picture(seed):
    return encoded(noise(4, 4, 3, seed=seed), "BMP")


@pytest.mark.parametrize("store", ["pixels", "original"])
def test_a_new_class_moves_ids_and_decodes_only_its_neighbours(tmp_path, decoded, store):
    assert len(decoded(store=store)) == ROWS
    put(tmp_path / "in/b/1.bmp", picture(ROWS))
    again = decoded(store=store)
    assert "b/1.bmp" in again and len(again) <= 2 * UNIT_ROWS
    assert open_dataset(tmp_path / "out").classes == ["a", "b", "c"]


def test_a_row_of_the_table_costs_its_unit_and_their_order_nothing(tmp_path, decoded):
    def with_rows(rows):
        put(tmp_path / "in/a.csv", "\n".join(["file_name,label,age", *rows]).encode())
        return decoded(table="a.csv")

    rows = [f"{number},{'xy'[number % 3 // 2]},{number}" for number in range(ROWS)]
    assert len(with_rows(rows)) == ROWS
    assert with_rows(rows[::-1]) == []
    rows[50] = "50,new,7"
    again = with_rows(rows)
    assert "a/50.bmp" in again and len(again) <= UNIT_ROWS
