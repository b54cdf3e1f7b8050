"""Fine-tune timm's pretrained ResNet-18 on your own photos.

Build a folder of photos with `reader: image-folder`, `store: original` and
`split: {validation: 0.2}`, and run `python examples/finetune_resnet.py data/shards/photos`.
"""

import argparse

import timm
import torch
from torch import nn

import shardmill


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune a ResNet-18.")
    parser.add_argument("dataset", help="a folder such as data/shards/photos")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--size", type=int, default=224, help="the side of the model's input")
    arguments = parser.parse_args()
    torch.manual_seed(0)

    data = shardmill.open_dataset(arguments.dataset)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=data.num_classes)
    config = timm.data.resolve_data_config({"img_size": arguments.size}, model=model.to(device))
    training = timm.data.create_transform(**config, is_training=True, auto_augment="rand-m5")
    options = {"as_tuple": True, "device": device}
    train = data["train"].loader(32, shuffle=True, transform=training, **options)
    plain = timm.data.create_transform(**config)
    validation = data["validation"].loader(64, transform=plain, **options)

    # The new head learns quickly, and the pretrained layers only a little.
    head = [p for name, p in model.named_parameters() if name.startswith("fc.")]
    body = [p for name, p in model.named_parameters() if not name.startswith("fc.")]
    optimizer = torch.optim.AdamW([{"params": head, "lr": 1e-2}, {"params": body}], 2e-4)

    for epoch in range(arguments.epochs + 1):
        with torch.no_grad():
            outputs = [(model.eval()(images), labels) for images, labels in validation]
        scores, labels = map(torch.cat, zip(*outputs, strict=True))
        loss, right = nn.functional.cross_entropy(scores, labels), scores.argmax(1) == labels
        print(f"epoch {epoch}: loss {loss:.3f}, accuracy {right.float().mean():.1%}", flush=True)
        if epoch == arguments.epochs:
            break
        for images, labels in train:
            nn.functional.cross_entropy(model.train()(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    main()
