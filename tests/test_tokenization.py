import json
import string

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hf_diversity import InputError
from hf_diversity.cli import main
from hf_diversity.data.example import Example, Message
from hf_diversity.data.tables import write_rows
from hf_diversity.data.tokenization import IGNORED, end_token_ids, tokenize, without_end_token

SPECIAL = ["<s>", "</s>", "<turn>", "<stop>", "<|im_end|>"]
TEMPLATES = {
    "plain": None,
    "llama": "<s>{% for m in messages %}<turn>{{ m.role }}\n\n{{ m.content | trim }}<stop>{% endfor %}"
    "{{ '<turn>assistant\n\n' if add_generation_prompt }}",
    # The system turn moves into the last question, and there is no generation prompt.
    "mistral": "<s>{% set system = messages[0].content ~ '\n\n' if messages[0].role == 'system' else '' %}"
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ system if loop.last }}{{ m.content }}[/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}</s>{% endif %}{% endfor %}",
    "gemma": "<s>{% for m in messages %}{{ raise_exception('No system') if m.role == 'system' }}"
    "{{ raise_exception('Roles must alternate') if (m.role == 'user') != (loop.index0 is even) }}"
    "<turn>{{ m.role | replace('assistant', 'model') }}\n{{ m.content | trim }}<stop>{{ '\n' }}{% endfor %}"
    "{{ '<turn>model\n' if add_generation_prompt }}",
    # Earlier turns lose their reasoning, and the last gets an empty one if it has none.
    "qwen": "{% for m in messages %}<turn>{{ m.role }}\n{% if m.role != 'assistant' %}{{ m.content }}"
    "{% elif not loop.last %}{{ m.content.split('</think>')[-1] }}"
    "{% else %}{{ '<think></think>' if '</think>' not in m.content }}{{ m.content }}{% endif %}<|im_end|>{{ '\n' }}"
    "{% endfor %}{{ '<turn>assistant\n' if add_generation_prompt }}",
    # All turns lose their reasoning, and generation starts inside it.
    "r1": "<s>{% for m in messages %}<turn>{{ m.role }}:{{ m.content.split('</think>')[-1] }}"
    "{{ '</s>' if m.role == 'assistant' }}{% endfor %}{{ '<turn>assistant:<think>' if add_generation_prompt }}",
}


def tokenizer_with(template=None):
    """One token a character. It puts <s> before each text."""
    core = Tokenizer(models.WordLevel({text: index for index, text in enumerate([*SPECIAL, *string.printable])}, "?"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.FixedLength(1), decoders.Fuse()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    core.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template)


def chat(*texts, system="Be terse."):
    turns = [Message(("user", "assistant")[place % 2], text) for place, text in enumerate(texts)]
    return Example("", texts[-1], None, (Message("system", system), *turns))


def trained(tokenizer, row):
    return tokenizer.decode([label for label in row.labels if label != IGNORED])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", "<think>hm</think>no</s> no</s>"),
        ("llama", "<think>hm</think>no<stop>no<stop>"),
        ("mistral", "<think>hm</think>no</s> no</s>"),
        ("gemma", "<think>hm</think>no<stop>no<stop>"),
        ("qwen", "no<|im_end|><think></think>no<|im_end|>"),
        ("r1", "no</s>no</s>"),
    ],
)
def test_the_loss_is_on_the_assistants_turns_and_their_ends(name, expected):
    tokenizer = tokenizer_with(TEMPLATES[name])
    (row,) = tokenize(tokenizer, [chat("Say no", "<think>hm</think>no", "no", "no")])
    assert trained(tokenizer, row) == expected
    assert row.tokens.count(tokenizer.bos_token_id) == (name != "qwen")
    assert row.tokens[-1] in end_token_ids(tokenizer)
    assert "Be terse." in tokenizer.decode(row.prompt)


@pytest.mark.parametrize("name", ["llama", "mistral", "qwen", "r1"])
def test_the_prompt_is_the_one_that_the_template_gives_for_generation(name):
    tokenizer, example = tokenizer_with(TEMPLATES[name]), chat("One?", "1", "Two?", "<think>1+1</think>2")
    (row,) = tokenize(tokenizer, [example])
    earlier = [message._asdict() for message in example.messages[:-1]]
    assert row.prompt == tokenizer.apply_chat_template(earlier, add_generation_prompt=True, return_dict=False)
    assert (
        tokenizer.decode(row.tokens).count("<think>1+1</think>2") == tokenizer.decode(row.tokens).count("<think>") == 1
    )


def test_the_plain_template_is_the_documented_one():
    tokenizer = tokenizer_with()
    (row,) = tokenize(tokenizer, [chat("Hi", "Yo", "Sum?", "4")])
    text = "<s>System: Be terse.\n\nUser: Hi\n\nAssistant: Yo</s>\n\nUser: Sum?\n\nAssistant: 4</s>"
    assert tokenizer.decode(row.tokens) == text


def test_turns_that_a_template_refuses_are_named():
    twice = Example("", "c", None, (Message("user", "a"), Message("user", "b"), Message("assistant", "c")))
    with pytest.raises(InputError, match=r"row 1: .*Roles must alternate"):
        tokenize(tokenizer_with(TEMPLATES["gemma"]), [chat("a", "b"), twice])


@pytest.mark.parametrize(
    ("prompt", "completion", "text", "learnt"),
    [
        ("Sum: ", "12", "<s>Sum: 12</s>", " 12</s>"),
        ("<s>Sum:", "12</s>\n", "<s>Sum:12</s>", "12</s>"),
        ("Sum:", "12<stop>\n<turn>", "<s>Sum:12<stop>", "12<stop>"),
        ("Sum:", "12<|im_end|>\n", "<s>Sum:12<|im_end|>", "12<|im_end|>"),
        ("Sum:", "12<|eot_id|>\n", "<s>Sum:12</s>", "12</s>"),
    ],
)
def test_text_has_one_start_token_and_one_end_token(prompt, completion, text, learnt):
    tokenizer = tokenizer_with(TEMPLATES["llama"])
    row, _ = tokenize(tokenizer, [Example(prompt, completion), chat("a", "b")])
    assert (tokenizer.decode(row.tokens), trained(tokenizer, row)) == (text, learnt)
    assert without_end_token(tokenizer, completion) == "12"


def test_preview(tmp_path, capsys):
    rows = [
        {"instruction": "Echo.", "input": word, "output": word, "id": 7} for word in ("a\x1b[2J", "bb", "c", "dddd")
    ]
    write_rows(source := tmp_path / "rows.jsonl", rows)
    main(["preview", str(source)])
    assert "Echo.\n\na\\x1b[2J\n>>>a\\x1b[2J<<<" in capsys.readouterr().out

    tokenizer_with().save_pretrained(tmp_path / "model")
    main(["preview", str(source), "--json", "--model_name_or_path", str(tmp_path / "model")])
    shown = json.loads(capsys.readouterr().out)
    assert (shown["format"], shown["num_rows"], shown["columns"]["unused"]) == ("Alpaca", 4, ["id"])
    assert [example["completion"] for example in shown["examples"]] == ["a\x1b[2J", "bb", "c"]
    assert shown["lengths"]["trained_tokens"] == {"min": 2, "median": 4, "max": 6}
    pieces = [{"text": "<s>Echo.\n\nbb\n", "trained": False}, {"text": "bb</s>", "trained": True}]
    assert shown["examples"][1]["pieces"] == pieces
    with pytest.raises(SystemExit, match="cannot load a tokenizer"):
        main(["preview", str(source), "--model_name_or_path", str(tmp_path)])
