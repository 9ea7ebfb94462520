"""A checkpoint of random weights with a tokenizer and a chat template, and text for it to read."""

import json
import random
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/oracle"))
from reference import Json
from seeded import random_model

START, END = "<|start|>", "<|end|>"
SYSTEM = "You are a helpful assistant. Answer the question in one short sentence."
TEMPLATE = (
    "{% for message in [{'role': 'system', 'content': '" + SYSTEM + "'}] + messages %}"
    "{{ bos_token + message.role + '\\n' + message.content + eos_token + '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token + 'assistant\\n' }}{% endif %}"
)


def products(count: int) -> list[Json]:
    """Distinct questions of the paper's form, whose answers' variants have as many digits."""
    requests = []
    for number in random.Random(0).sample(range(600 * 90), count):
        left, right = 400 + number // 90, 400 + number % 90
        prompt, answer = f"What is {left} x {right}?", str(left * right)
        response = f"The answer to '{prompt}' is {answer}."
        requests.append({"id": prompt, "prompt": prompt, "response": response, "answer": answer})
    return requests


def tokenizer_file(vocabulary: int) -> Json:
    """Byte-level BPE that knows the words of `products`. Made-up words fill the vocabulary."""
    tokenizer = Tokenizer(models.BPE())
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, bytewise])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[START, END],
        initial_alphabet=bytewise.alphabet(),
        show_progress=False,
    )
    texts = [SYSTEM, "system", "user", "assistant", products(1)[0]["response"]]
    tokenizer.train_from_iterator(texts, trainer)
    file = json.loads(tokenizer.to_str())
    words = file["model"]["vocab"]
    words |= {f"Ġword{token}": token for token in range(len(words), vocabulary)}
    return file


def write_checkpoint(config: Json, directory: Path, device: str) -> None:
    """In bf16. The weights are drawn on `device`, where billions of them take a moment."""
    model = random_model(config | {"bos_token_id": 0, "eos_token_id": 1}, seed=0, device=device)
    model.to(torch.bfloat16).save_pretrained(directory, max_shard_size="4GB")
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer_file(config["vocab_size"])))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": START, "eos_token": END}
    (directory / "tokenizer_config.json").write_text(json.dumps(settings))
    (directory / "chat_template.jinja").write_text(TEMPLATE)
