"""Pre-train a small Llama from scratch on a 70/30 mixture of two corpora, with the HF Trainer.

Build both with one tokenizer, as docs/language-models.md shows, then run
`python examples/pretrain.py data/shards/web data/shards/code`, alone or under `torchrun`.
"""

import argparse

import transformers

import shardmill


class Trainer(transformers.Trainer):
    """Takes its batches from shardmill's loader, which keeps the mixture in every step."""

    def get_train_dataloader(self) -> shardmill.Loader:
        return self.train_dataset.loader(
            self.args.train_batch_size,
            shuffle=True,
            seed=self.args.seed,
            distributed=True,
            device=self.args.device,
        )

    def get_resumed_dataloader(
        self, loader: shardmill.Loader, num_batches: int
    ) -> shardmill.Loader:
        loader.set_epoch(int(self.state.epoch), skip=num_batches)
        return loader


def main() -> None:
    parser = argparse.ArgumentParser(description="Pre-train on a mixture of two corpora.")
    parser.add_argument("datasets", nargs=2, help="two folders such as data/shards/web")
    parser.add_argument("--out", default="runs/pretrained")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--blocks", type=int, default=4000, help="how many the whole run reads")
    parser.add_argument("--resume", help="a checkpoint, such as runs/pretrained/checkpoint-125")
    arguments = parser.parse_args()

    datasets = [shardmill.open_dataset(path) for path in arguments.datasets]
    blocks = [data["train"].packed(arguments.length) for data in datasets]
    both = shardmill.mix(blocks, weights=[0.7, 0.3], rows=arguments.blocks)

    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=datasets[0].vocab_size,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    settings = transformers.TrainingArguments(
        arguments.out,
        per_device_train_batch_size=8,
        num_train_epochs=1,
        learning_rate=3e-3,
        logging_steps=0.1,
        save_steps=0.25,
    )
    trainer = Trainer(transformers.LlamaForCausalLM(config), settings, train_dataset=both)
    trainer.train(arguments.resume)
    trainer.save_model()


if __name__ == "__main__":
    main()
