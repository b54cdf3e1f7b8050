"""pandas and scikit-learn, from a CSV file to one shuffled epoch of train, in seconds."""

import time

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def categories(file: str, batch: int) -> dict[str, float]:
    start = time.perf_counter()
    frame = pd.read_csv(file, engine="pyarrow")
    train, test = train_test_split(frame, test_size=0.2, random_state=0)
    labels = pd.factorize(train.pop("income"))[0]
    numbers = train.select_dtypes("number").columns
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
    encoder = make_column_transformer((StandardScaler(), numbers), remainder=one_hot)
    inputs = encoder.fit_transform(train).astype(np.float32)
    encoder.transform(test)
    order, rows = np.random.default_rng(0).permutation(len(inputs)), 0
    for some in np.split(order, range(batch, len(order), batch)):
        rows += len((inputs[some], labels[some])[0])
    return {"seconds": time.perf_counter() - start, "rows": rows}


def forecast(file: str, batch: int, length: int, horizon: int) -> dict[str, float]:
    """It is told the step of the times, which shardmill has to find."""
    start = time.perf_counter()
    frame = pd.read_csv(file, engine="pyarrow", parse_dates=["time"])
    frame = frame.sort_values(["meter", "time"])
    series = frame.groupby("meter").time
    sizes = series.transform("size")
    train = frame[series.cumcount() < sizes - (0.2 * sizes + 0.5) // 1]
    values = StandardScaler().fit_transform(train[["load", "warmth"]].to_numpy(np.float32))
    runs = (train.groupby("meter").time.diff() != pd.Timedelta(hours=1)).cumsum().to_numpy()
    steps = length + horizon
    starts = np.flatnonzero(runs[: 1 - steps] == runs[steps - 1 :])
    windows, rows = sliding_window_view(values, steps, 0).transpose(0, 2, 1), 0
    order = np.random.default_rng(0).permutation(starts)
    for some in np.split(order, range(batch, len(order), batch)):
        rows += len((windows[some, :length], windows[some, length:])[0])
    return {"seconds": time.perf_counter() - start, "rows": rows}
