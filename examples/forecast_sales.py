"""Forecast a week ahead for many series in one long CSV file, and judge it on the latest weeks.

`python examples/forecast_sales.py` makes up the daily sales of 30 shops. For your own file, pass
its path with `--id`, `--time` and `--value`.
"""

import argparse
import csv
import math
import random
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import shardmill

LENGTH, HORIZON = 28, 7


def make_up_sales(path: Path) -> Path:
    """Each shop has its own size and weekly pattern, and days on which nothing was recorded."""
    draw, rows = random.Random(0), []
    for shop in range(30):
        size, week = draw.uniform(50, 150), [draw.uniform(0.7, 1.3) for _ in range(7)]
        for day in range(500):
            sold = size * week[day % 7] * (1 + 0.2 * math.sin(day / 58)) + draw.gauss(0, 8)
            if draw.random() > 0.005:
                rows.append((date(2024, 1, 1) + timedelta(day), f"shop {shop}", round(sold)))
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("day", "shop", "sold"), *sorted(rows)])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a linear forecaster on a long table.")
    parser.add_argument("file", nargs="?", help="a table with a row for each series and time")
    parser.add_argument("--id", default="shop", help="the column that tells series apart")
    parser.add_argument("--time", default="day")
    parser.add_argument("--value", default="sold", help="the column to forecast")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    torch.manual_seed(0)

    with TemporaryDirectory() as folder:
        data = shardmill.prepare(
            arguments.file or make_up_sales(Path(folder) / "sales.csv"),
            reader="long-table",
            id=arguments.id,
            time=arguments.time,
            columns=[arguments.value],
            split={"time": True, "validation": 0.1, "test": 0.2},
        )
    windows = {name: split.windows(LENGTH, HORIZON) for name, split in data.items()}
    options = {"normalize": "standard", "channels_first": True}
    model = nn.Linear(LENGTH, HORIZON)

    @torch.no_grad()
    def error(forecast: Callable[[torch.Tensor], torch.Tensor], split: str) -> float:
        """The mean absolute error, in the file's own units."""
        total = 0.0
        for batch in windows[split].loader(1024, **options):
            total += float((forecast(batch["features"]) - batch["target"]).abs().sum())
        return total / (len(windows[split]) * HORIZON) * data.stats["features"].std[0]

    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    train = windows["train"].loader(256, shuffle=True, **options)
    for epoch in range(arguments.epochs):
        for batch in train:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch["features"]), batch["target"]).backward()
            optimizer.step()
        print(f"epoch {epoch + 1}: validation error {error(model, 'validation'):.2f}")

    naive = error(lambda past: past[..., -HORIZON:], "test")
    print(f"test error {error(model, 'test'):.2f}, and by repeating the last week {naive:.2f}")


if __name__ == "__main__":
    main()
