import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hf_diversity import InputError
from hf_diversity.evaluation import formulas
from hf_diversity.evaluation.matching import has_answered, is_open_ended, judge, kinds_of

FUNCTION = "def double(xs):\n    # the answer is 2\n    for x in xs:\n        yield x * 2"
QUERY = "SELECT port FROM ships WHERE flag = 'Peru' AND crew > 12"

# A reference, completions that are right, and completions that are wrong.
CASES = {
    "number": [
        ("1024", [r"\boxed{2^{10}}", r"It is \boxed{512}, twice: \boxed{1{,}024}", "1 024"], [r"\boxed{1024\pi}"]),
        (
            "7",
            ["<answer>\nIt is 7\n</answer> in 2 steps", "### 2 ways\n#### 7"],
            [r"#### 7\sqrt{2}", "7π", "√7", "7^2"],
        ),
        ("6", [r"The answer is $3! \cdot 1 = \boxed{6}$", "<think>#### 5\n</think>6"], ["<think>6", r"\boxed{6, 8}"]),
        ("1234.5", ["Es sind 1.234,5 Liter", "1 234,50 €", "**Answer:** 1234.5 m (of 2000)"], ["1234,6"]),
        ("$18.50", ["#### 18.5", "18.5\nUser: and 3 more?"], ["18"]),
        ("2", [r"\boxed{\text{(A) } 2}"], ["The answer is 2x.", r"\frac{x}{2}", "3 + 2i"]),
        ("40 km", ["40"], ["4"]),
        ("3,75", ["3.75"], ["75"]),
        (r"\frac{3}{8}", ["0.375", r"\boxed{\dfrac38}"], ["8"]),
        ("Each of 4 pens costs $3, so 4 * $3 = $12. He pays 12 dollars.", ["#### 12"], ["4"]),
        ("9 - 2 = 7", ["7"], ["2"]),
        ("Add them up. The answer is 31 tiles, for all 3 rooms.\nGood luck!", ["31"], ["3"]),
        ("<think>The answer is 4?</think>5<|im_end|>\n", ["5"], ["4"]),
    ],
    "math": [
        (r"The answer is 2 more: $\boxed{9}$. See 3.", ["The answer is 2 more:\n\\boxed{9}", "So 9."], ["2", "3"]),
        (r"3\sqrt{2}", [r"\boxed{\sqrt{18}}", r"We get $3\sqrt2$.", "The answer is 3√2."], ["3", "2", r"3\sqrt{3}"]),
        (r"\frac{\pi}{4}", [r"Final answer: $0.25\pi$. I hope it is correct.", "It is π/4"], ["4", "0.785"]),
        (r"(-\infty, 3]", [r"\boxed{x \le 3}", r"\left(-\infty,3\right]"], [r"(-\infty, 3)", "3"]),
        ("(4, 1)", ["(4,1)", r"\boxed{(2^2, 1.0)}"], ["(1, 4)", "(5, 1)", "1"]),
        ("[3, 1, 2]", ["[3,1,2]"], ["[1, 2, 3]"]),
        ("x^2 - 1", ["(x-1)(x+1)", "The answer is $-1 + x^{2}$."], ["y^2 - 1", "1"]),
        (r"So $\boxed{\textbf{(B)}\ 12}$", [r"\boxed{B}", r"\boxed{12}"], [r"\boxed{C}", r"\boxed{13}"]),
        ("x = 5", ["5", "x=5"], ["y = 5"]),
        ("2t", [r"\boxed{t+t}"], ["2"]),
        (r"\boxed{y = 3}", ["y=3", "3"], ["x = 3"]),
        (r"\boxed{-2, 5}", [r"\boxed{5,-2}", "The answer is $5$, $-2$."], ["5", r"\boxed{-2}"]),
        (r"6.6 \times 10^{-34}", [r"66 \cdot 10^{-35}"], [r"6.7 \times 10^{-34}", "0"]),
        (r"So $\boxed{90^\circ}$.", ["90", r"\boxed{90 \text{ degrees}}"], ["9"]),
        (r"\boxed{\text{east}}", [r"\boxed{East}"], [r"\boxed{seat}"]),
        (r"\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}", [r"\boxed{\begin{pmatrix} 0.5 \\ 3 \end{pmatrix}}"], ["3"]),
        ("Halve it.\n#### 2\\sqrt{5}", [r"\boxed{\sqrt{20}}" + "\nProblem: 1 + 1\n\\boxed{2}"], ["2", ""]),
    ],
    "choice": [
        ("D", ["d", "(D) Lima", "D. Lima", "A is out. Answer: **D**", r"\boxed{\text{D}}"], ["Dogs", "D or B", "B"]),
        (
            "A",
            ["A\nB", "The answer is A because of it", "It must be A."],
            ["A cat", "The answer is a cat", "A. x\nB. y"],
        ),
        ("(B) Lima", ["B", "Option B fits."], ["(C) Lima", "The answer is B and C."]),
        ("Only 2 fit. So the answer is (C).", ["C", "The correct option is C, of 4."], ["2"]),
    ],
    "text": [
        (QUERY, [f"```sql\n{QUERY};\n```", QUERY.replace("SELECT", "select\n")], ["12", QUERY.replace("P", "p")]),
        ("select a from t where 1 + 1 = 2", ["SELECT a FROM t WHERE 1+1=2"], ["2"]),
        (FUNCTION, [f"Here:\n```python\n{FUNCTION}\n```"], ["2", FUNCTION.replace("        y", "    y")]),
        ("rm -r /tmp/a1", [], ["rm -r / tmp/a1", "rm -R /tmp/a1"]),
        (
            "see ( agent = Ada , theme = x _ 3 )",
            ["see(agent=Ada, theme=x _ 3)"],
            ["see ( agent = Bo , theme = x _ 3 )"],
        ),
        ("The bridge over the bay was opened in 1937", [], ["It fell in 1937", "1937"]),
        ("### 1990\nThe firm began.\n### 2001\nIt was sold.", [], ["2001"]),
        ("2021-03-04", ["The answer is 2021-03-04."], ["2021-04-03", "2014", "4"]),
        ("The answer is 4 May 1990.", ["4 May 1990"], ["4 June 1990", "4"]),
        ("3/4/2020", [], ["6/8/2020"]),
        ("1.2.3", [], ["1.2.4", "2.3"]),
        ("10:30", [], ["11:30"]),
        ("3 pm", [], ["3 am"]),
        ("5 million", [], ["5 billion"]),
        ("12 Angry Men", ["12 angry men."], ["12 Monkeys"]),
        ("3, 1, 2", ["3,1,2"], ["1, 2, 3"]),
        ("E. coli", [], ["E. faecalis"]),
        ("C++", [], ["C", "C#"]),
        ("no", ["No.", "No, it sinks.", "So the answer is no."], ["No one knows", "not", "yes", ""]),
        ("Cork floats. So the answer is yes.", ["Yes"], ["Cork floats. So the answer is no."]),
        ("Bogotá<|im_end|>\n", ["Bogota\u0301", "<think>Lima?</think>\nBogotá\nQ: And Peru?"], ["Not Bogotá"]),
    ],
}


@pytest.mark.parametrize(
    ("kind", "reference", "right", "wrong"), [(kind, *case) for kind, cases in CASES.items() for case in cases]
)
def test_the_match_suits_the_reference(kind, reference, right, wrong):
    assert kinds_of([reference]) == [kind]
    assert [text for text in (reference, *right) if not judge(text, reference, kind).is_right] == []
    assert [text for text in wrong if any(judge(text, reference, kind))] == []


@pytest.mark.parametrize(
    ("kind", "reference", "strict", "lenient"),
    [
        ("number", "4", "#### 4", "It is 4"),
        ("math", r"\pi", r"\boxed{\pi}", r"We get $\pi$ here"),
        ("choice", "B", "Answer: B", "I like (B) best"),
        ("text", "Lima", " Lima\n", "lima."),
    ],
)
def test_strict_verdicts(kind, reference, strict, lenient):
    assert judge(strict, reference, kind) == (True, True)
    assert judge(lenient, reference, kind) == (True, False)


def test_the_other_references_decide_an_ambiguous_one():
    assert kinds_of(["3.10", "3.9.1"]) == ["text", "text"]
    assert kinds_of(["3.10", "3.9"]) == ["number", "number"]
    assert kinds_of(["E. coli", "A. yeast", "c"]) == ["choice"] * 3
    assert kinds_of(["1,2", "3, 5", r"\pi", "x^2"]) == ["math"] * 4
    prose = "Half of them leave, so that there are 4 left."
    assert kinds_of([prose, *["So 2 + 2 = 4 cats."] * 3]) == ["number"] * 4
    assert kinds_of([prose, "1", "2", "3"])[0] == "text"


def test_a_kind_can_be_forced():
    assert kinds_of(["Route 66", "7"], "number") == ["number", "number"]
    assert not judge("7.0", "7", *kinds_of(["7"], "text")).is_right
    for match in ("number", "math", "choice"):
        with pytest.raises(InputError, match=f"match='{match}' cannot read reference 1, 'many'"):
            kinds_of(["many"], match)
    with pytest.raises(InputError, match="did you mean 'math'"):
        kinds_of(["1"], "maths")


@pytest.mark.parametrize(("kind", "answer"), [("number", "4"), ("math", "4"), ("choice", "B"), ("text", "Lima")])
def test_reasoning_is_no_answer(kind, answer):
    thought, prompt = f"The answer is {answer}\nQuestion: is it?\n", "Well?<|assistant|><think>\n"
    assert not has_answered(f"<think>{thought}", kind)
    assert not has_answered(thought, kind, prompt)
    assert not judge(thought, answer, kind, prompt).is_right
    assert not judge(f"{thought}</think>Unsure", answer, kind).is_right
    assert judge(f"Hm.</think>{thought}", answer, kind, prompt).is_right
    assert judge(thought, answer, kind, "Reason in <think> tags. Well?").is_right
    assert has_answered(f"Hm.</think>{thought}", kind, prompt) == (kind != "text")


@pytest.mark.parametrize(("kind", "references"), [("number", "127"), ("choice", "AB")])
def test_stopping_early_changes_no_verdict(kind, references):
    pieces = [*"127AB ,.\n\n\n", "#### ", "### ", " cats", "Answer: ", "\\boxed{1}", "\\boxed{B}", "Q:", "<think>"]
    generator, num_stopped = random.Random(0), 0
    for _ in range(2000):
        text, more = ("".join(generator.choices(pieces, k=8)) for _ in range(2))
        if has_answered(text, kind):
            num_stopped += 1
            assert all(judge(text, each, kind) == judge(text + more, each, kind) for each in references), (text, more)
    assert num_stopped > 50


def test_only_prose_is_open_ended():
    prose = ["Bees dance to tell the hive where flowers are.", "蜜蜂通过跳舞告诉同伴花朵在什么地方。"]
    closed = [
        QUERY,
        QUERY.lower(),
        FUNCTION,
        "New York",
        "GO_UP GO_LEFT " * 9,
        "So 2 + 2 = 4 cats are in the old barn.",
    ]
    closed += ["give ( agent = Ada , theme = * cake , recipient = Bo )", "Cork is light, and so the answer is yes."]
    assert [text for text in prose + closed if is_open_ended([text], kinds_of([text]))] == prose


def test_an_endless_formula_is_wrong_in_any_thread(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(formulas, "MAX_SECONDS", 0.3)
            assert not pool.submit(judge, r"\boxed{9^{9^{9^{9}}}}", "x+7", "math").result(60).is_right
        assert pool.submit(judge, r"\boxed{7+x}", "x+7", "math").result(60).is_right


def test_text_is_never_run(tmp_path):
    code = f"open('{tmp_path / 'ran'}', 'w')"
    for text in (code, rf"\boxed{{{code}}}", rf"\boxed{{\text{{{code}}} + 1}}", rf"\boxed{{\variable{{{code}}}}}"):
        assert not judge(text, "x+1", "math").is_right
    assert not list(tmp_path.iterdir())


def test_importing_loads_nothing_heavy():
    code = "import sys, hf_diversity.evaluation.matching; sys.exit(bool({'torch', 'sympy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.skipif("HF_DIVERSITY_DATA" not in os.environ, reason="HF_DIVERSITY_DATA names no folder")
def test_the_labelled_cases():
    lines = Path(os.environ["HF_DIVERSITY_DATA"], "answer_cases.jsonl").read_text(encoding="utf-8").splitlines()
    cases = [json.loads(line) for line in lines]
    references = [case["reference"] for case in cases]
    for kinds in (kinds_of(references), [kinds_of([reference])[0] for reference in references]):
        verdicts = map(judge, [case["completion"] for case in cases], references, kinds)
        assert [case for case, got in zip(cases, verdicts, strict=True) if got.is_right != case["correct"]] == []
