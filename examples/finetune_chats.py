"""Fine-tune a language model on the assistant's turns of packed chats, with the HF Trainer.

Build the chats with the model's tokenizer, as docs/language-models.md shows, then run
`python examples/finetune_chats.py data/shards/talks HuggingFaceTB/SmolLM2-135M-Instruct`.
"""

import argparse

import transformers
from pretrain import Trainer

import shardmill


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune on packed chats.")
    parser.add_argument("dataset", help="a folder such as data/shards/talks")
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--out", default="runs/tuned")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    parser.add_argument("--resume", help="a checkpoint, such as runs/tuned/checkpoint-100")
    arguments = parser.parse_args()

    talks = shardmill.open_dataset(arguments.dataset)["train"].packed(arguments.length, cut=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    settings = transformers.TrainingArguments(
        arguments.out,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        learning_rate=arguments.learning_rate,
        logging_steps=0.1,
        save_steps=0.3,
    )
    trainer = Trainer(model, settings, train_dataset=talks)
    trainer.train(arguments.resume)
    trainer.save_model()


if __name__ == "__main__":
    main()
