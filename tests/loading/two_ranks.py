"""One of two gloo ranks: runs the manual's recipes, and notes the rows that the model saw."""

import json
import os
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import transformers

import shardmill
import support

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
train = shardmill.open_dataset(folder / "data")["train"]
texts = shardmill.open_dataset(folder / "texts")["train"]
seen, results = [], {}
early = train.loader(4, True, distributed=True, columns=["index", "features"])
unaware = train.loader(4, True, columns=["index", "features"])
torch.distributed.init_process_group("gloo")
torch.manual_seed(rank)


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, index, features):
        seen.append(index.tolist())
        return {"loss": super().forward(features).square().mean()}


def note(name, work):
    seen.clear()
    try:
        work()
        results[name] = list(seen)
    except shardmill.ShardmillError as error:
        results[name] = str(error)


def recipe(number):
    names = {"train": train, "model": Model(), "torch": torch, "accelerate": accelerate}
    names |= {"lightning": lightning, "transformers": transformers}
    exec(support.doc_blocks("docs/distributed.md", "python")[1 + number], names)
    return names


Module, Trainer = recipe(2)["Module"], recipe(3)["Trainer"]


class Predictor(Module):
    def predict_dataloader(self):
        return train.loader(4, distributed=True, columns=["index", "features"])

    def predict_step(self, batch):
        return self.model(**batch)


def predict(loader=None):
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", logger=False)
    trainer.predict(Predictor(Model()), loader)


def fit(loader=None, resume=None, save=None):
    every = {"every_n_train_steps": 1, "save_top_k": -1, "filename": "{step}"}
    callbacks = (
        [lightning.pytorch.callbacks.ModelCheckpoint(folder / save, **every)] if save else []
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=2,
        logger=False,
        callbacks=callbacks,
        enable_checkpointing=bool(save),
        enable_progress_bar=False,
    )
    trainer.fit(Module(Model()), loader, ckpt_path=resume and folder / resume)


class NoResumeRecipe(transformers.Trainer):
    get_train_dataloader = Trainer.get_train_dataloader


class TextModel(torch.nn.Linear):
    """Gives each row's length and label. The label is the row's number."""

    def __init__(self):
        super().__init__(1, 1)

    def forward(self, input_ids, attention_mask, labels):
        seen.append(labels.tolist())
        lengths = attention_mask.sum(1, keepdim=True).float()
        return {"loss": super().forward(lengths).mean() * 0 + labels.mean(), "logits": lengths}


def hugging_face(kind, out):
    arguments = transformers.TrainingArguments(
        folder / out,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        save_steps=1,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
        disable_tqdm=True,
    )
    return kind(TextModel(), arguments, train_dataset=texts, eval_dataset=texts)


def evaluate():
    trainer = hugging_face(Trainer, "on")
    return trainer.evaluate()["eval_loss"], trainer.predict(texts).predictions.ravel().tolist()


def look_then_ddp():
    block = support.doc_blocks("docs/distributed.md", "python")[1]
    block = block.replace("\nmodel =", "\nif rank == 0: next(iter(loader))\nmodel =")
    assert "rank == 0" in block
    exec(block, {"train": train, "model": Model(), "torch": torch, "rank": rank})


def larger_batches():
    return train.loader(8, True, distributed=True, columns=["index", "features"])


note("ddp", lambda: recipe(0))
note("accelerate", lambda: recipe(1))
note("lightning", lambda: fit(save="pl"))
for step in (2, 5, 7):
    note(f"lightning from {step}", lambda step=step: fit(resume=f"pl/step={step}.ckpt"))
note("lightning, made early", lambda: fit(early))
note("lightning, larger", lambda: fit(larger_batches(), "pl/step=2.ckpt"))
note("predict", predict)
note("predict, given", lambda: predict(larger_batches()))
note("ddp after a look", look_then_ddp)
note("trainer", lambda: hugging_face(Trainer, "hf").train())
for step, done in ((1, 2), (3, 5), (4, 7)):
    saved = f"{folder}/hf/checkpoint-{step}"
    note(f"trainer from {done}", lambda saved=saved: hugging_face(Trainer, "on").train(saved))
saved = f"{folder}/hf/checkpoint-1"
note("trainer, skipping", lambda: hugging_face(NoResumeRecipe, "on").train(saved))
results["trainer, evaluating"] = evaluate()
note("lightning, unaware", lambda: fit(unaware))
note("accelerate, unaware", lambda: list(accelerate.Accelerator(cpu=True).prepare(unaware)))
note("unaware", lambda: train.loader(4))
note("own seeds", lambda: train.loader(4, True, seed=rank, distributed=True))
note("own rows", lambda: train[rank:].loader(4, True, distributed=True))
note("alone", lambda: seen.append(len(train[rank * 20 :].loader(4, world_size=1))))
note("states", lambda: seen.append(train.loader(4, True, rank=rank, world_size=2).state_dict()))
(folder / f"{rank}.json").write_text(json.dumps(results))
# Destroying the group can hang on torch 2.6: it holds the GIL while it joins a gloo thread, which
# needs the GIL to free the tensors of the last gather.
os._exit(0)
