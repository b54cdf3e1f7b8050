"""A pretrained model sees through `store: original` what it sees through `ImageFolder`."""

import re
import runpy
import shutil

import pytest
import timm
import torch
from ruamel.yaml import YAML
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import shardmill
from support import ROOT, doc_blocks, real_data, run_entry


@pytest.fixture(scope="module")
def model():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Several are far slower on cores that other tests share.
    try:
        yield timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"The model cannot be fetched: {str(error)[:80]}")
    finally:
        torch.set_num_threads(threads)


def build(root, folder_of, **options):
    """A photo's name starts with its ImageNet class, which `folder_of` may give a folder."""
    for photo in real_data("photos").iterdir():
        if folder := folder_of(int(photo.name[:3])):
            (root / "photos" / folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, root / "photos" / folder / photo.name)
    options = {"input": "photos", "reader": "image-folder", "store": "original"} | options
    run_entry("materialize", root, root / "data/shards/photos", **options)
    return root / "data/shards/photos"


def bird_or_mammal(number):
    return "bird" if number < 25 or 80 <= number <= 100 else "mammal" * (269 <= number < 300)


def test_it_predicts_what_it_does_through_image_folder(model, tmp_path):
    train = shardmill.open_dataset(build(tmp_path, bird_or_mammal))["train"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    stock = ImageFolder(tmp_path / "photos", transform)
    loader = train.loader(16, transform=transform, as_tuple=True)
    assert not loader.slow_steps
    with torch.no_grad():
        ours, theirs = (
            torch.cat([model(images) for images, _ in batches])
            for batches in (loader, DataLoader(stock, 16))
        )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)
    truth = torch.tensor([int(path.rpartition("/")[2][:3]) for path, _ in stock.samples])
    assert (ours.argmax(1) == truth).float().mean() > 0.8


def test_the_example_fine_tunes_it(model, tmp_path, monkeypatch, capsys):
    data = build(tmp_path, bird_or_mammal, split={"validation": 0.3})
    monkeypatch.setattr("sys.argv", ["example", str(data), "--epochs", "6", "--size", "96"])
    runpy.run_path(str(ROOT / "examples/finetune_resnet.py"), run_name="__main__")
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert last < 0.7 * first


def test_the_manual(tmp_path, monkeypatch):
    entries = YAML().load(doc_blocks("docs/photos.md", "yaml")[0])["materialize"]
    small = shardmill.open_dataset(build(tmp_path / "small", bird_or_mammal, **entries["smaller"]))
    assert small["train"].column("image_size").max() == 500
    build(tmp_path, bird_or_mammal, **entries["photos"])
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in doc_blocks("docs/photos.md", "python"):
        exec(block, names)
    assert names["batch"]["image"].shape[1:] == (3, 224, 224)
    assert names["picture"].size[::-1] == names["data"]["train"][0]["image"].shape[1:]
