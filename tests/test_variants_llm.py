"""The LLM route, against a mock of the endpoint on loopback."""

import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hf_diversity import InputError, make_variants
from hf_diversity.data.tables import read_rows, write_rows
from hf_diversity.word_problems import endpoints
from hf_diversity.word_problems.by_llm import Rejected, accept
from hf_diversity.word_problems.options import VariantOptions
from hf_diversity.word_problems.problems import Problem

KEY = "sk-not-a-real-key-0123456789"
ROWS = [
    {
        "question": f"Ida has {count} hens and buys 9. How many?",
        "answer": f"{count} + 9 = {count + 9}\n#### {count + 9}",
    }
    for count in range(20, 26)
]
SEED = Problem("Ida has 30 hens and half as many ducks. How many birds?", "30/2 = 15\n30 + 15 = 45\n#### 45")
TWIN = "Question: Bo has 14 cups and twice as many mugs. How many in all?\nAnswer: "
WORKING = "He has $14 \\times 2 = 28$ mugs. He has $14 + 28 = 42$ in all."


def completion(text, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


def good(request):
    count = int(re.search(r"Ida has (\d+)", request["messages"][0]["content"])[1])
    return completion(
        f"Question: Bo has {count} cups and gets 8. Total?\nAnswer: {count} + 8 = {count + 8} ### {count + 8}"
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"key": self.headers["Authorization"]})
        self.server.headers.append(str(self.headers))
        status, body = self.server.script.pop(0) if self.server.script else self.server.respond(request)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(endpoints, "RETRY_SECONDS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.headers, server.script, server.respond = [], [], [], good
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(server, tmp_path):
    return lambda rows=ROWS, **options: make_variants(rows, tmp_path / "out.jsonl", base_url=server.url, **options)


def test_twice_as_many_is_a_twin_of_half_as_many():
    reply = f"<think>\nAnswer: 3?</think>Sure!\n\n{TWIN}{WORKING} ### 42".replace("Question:", "**Question:**")
    assert accept(SEED, reply) == ("Bo has 14 cups and twice as many mugs. How many in all?", f"{WORKING}\n#### 42")
    with pytest.raises(Rejected, match="another structure"):
        accept(SEED, reply, form="flat")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I would rather not.", "lacks"),
        (TWIN + WORKING, "marks no final answer"),
        (TWIN + WORKING + "\n#### 43", "no equation gives the answer"),
        (TWIN + "14 * 2 = 29\n14 + 29 = 43\n#### 43", "does not hold"),
        (TWIN + "14 * 2 = 28\n#### 28", "another structure"),
        (TWIN + "17 * 2 = 34\n17 + 34 = 51\n#### 51", "does not give"),
        (f"Question: {SEED.question}\nAnswer: {SEED.solution}", "repeats"),
    ],
)
def test_bad_replies(reply, reason):
    with pytest.raises(Rejected, match=reason):
        accept(SEED, reply)


def test_nothing_is_paid_for_twice_and_the_key_is_not_kept(run, server, tmp_path):
    first = run([*ROWS, ROWS[0], {"question": "Why?", "answer": "Because."}])
    assert [row["seed_index"] for row in read_rows(tmp_path / "out.jsonl")] == list(range(7))
    assert {(request["model"], request["key"]) for request in server.requests} == {("gpt-4o", f"Bearer {KEY}")}
    assert "6 of 6 replies accepted" in str(first)
    assert first.usage == {"prompt_tokens": 600, "completion_tokens": 60, "num_new_replies": 6, "new_tokens": 660}
    again = run(ROWS[::-1], overwrite=True)
    assert (len(again.rows), len(server.requests), again.usage["new_tokens"]) == (6, 6, 0)
    assert not any(KEY in path.read_text() for path in tmp_path.iterdir())


def test_requests_are_concurrent(run, server):
    together = threading.Barrier(3, timeout=30)
    server.respond = lambda request: (together.wait(), good(request))[1]
    assert len(run(concurrency=3, max_retries=0).rows) == 6


def test_rate_limits_and_empty_or_cut_off_replies(run, server):
    cut_off = completion("Question: Bo has 3 and 4.\nAnswer: 3 + 4 = 7\n#### 7", "length")
    server.script = [(429, {}), (500, {}), completion(None), (200, {"choices": []}), cut_off]
    result = run(ROWS[:1], num_attempts=4)
    assert result.verdicts == {"it is empty": 1, "it was cut off at max_tokens": 1, "accepted": 1}
    assert (len(result.rows), len(server.requests)) == (1, 6)


def test_one_refused_problem_does_not_stop_the_rest(run, server):
    server.script = [(400, {"error": {"message": "too long"}})]
    assert len(run(concurrency=1).rows) == 5


@pytest.mark.parametrize(("status", "remedy"), [(400, "refused"), (401, "OPENAI_API_KEY"), (429, "concurrency")])
def test_a_failing_endpoint_gets_a_remedy(run, server, tmp_path, status, remedy):
    server.respond = lambda _: (status, {"error": {"message": f"no, {KEY}"}})
    with pytest.raises(InputError, match=remedy) as error:
        run(max_retries=1)
    assert KEY not in str(error.value)
    assert not (tmp_path / "out.jsonl").exists()


def test_another_host_gets_only_the_key_that_is_named_for_it(run, server, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    secrets = {"OPENAI_ORG_ID": "secret-1", "OPENAI_PROJECT_ID": "secret-2", "OPENAI_ADMIN_KEY": "secret-3"}
    for name, value in (secrets | {"OPENAI_CUSTOM_HEADERS": "X-Team: secret-4\nauthorization: secret-5"}).items():
        monkeypatch.setenv(name, value)
    server.script = [(401, {})]
    with pytest.raises(InputError, match="--api_key_env"):
        run(ROWS[:1])
    with pytest.raises(InputError, match="give the name") as error:
        run(api_key_env=KEY)
    monkeypatch.setenv("LOCAL_KEY", "local-key")
    run(ROWS[:1], api_key_env="LOCAL_KEY")
    assert [request["key"] for request in server.requests] == ["Bearer none", "Bearer local-key"]
    assert not re.search(f"secret|{KEY}", "".join([*server.headers, str(error.value)]))


@pytest.mark.parametrize(
    ("base_url", "gets_key"),
    [
        (None, True),
        ("https://api.openai.com/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://api.openai.com:8443/v1", False),
    ],
)
def test_which_clients_hold_the_openai_key(monkeypatch, base_url, gets_key):
    """No request is sent."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with endpoints.Endpoint(VariantOptions(base_url=base_url)).client as client:
        assert (client.api_key == KEY) == gets_key


@pytest.mark.parametrize(
    "failure",
    [
        (200, {"error": {"message": "upstream is busy"}}),
        (200, completion("Question: Bo", "error")[1]),
        (200, "<html>"),
        (400, {"error": {"message": "Your credit balance is too low"}}),
        (402, {"error": {"message": "pay first"}}),
    ],
)
def test_the_same_call_finishes_after_a_failure_half_way(run, server, tmp_path, failure):
    server.respond = lambda request: good(request) if len(server.requests) <= 3 else failure
    with pytest.raises(InputError, match="the same command goes on"):
        run(concurrency=1)
    assert not (tmp_path / "out.jsonl").exists()
    server.respond = good
    result = run(concurrency=1)
    assert (result.verdicts, result.usage["num_new_replies"]) == ({"accepted": 6}, 3)


def test_any_refusal_can_be_skipped(run, server):
    server.script = [(400, {"error": {"message": "not this one"}})]
    assert len(run(concurrency=1, skip_refused=True).rows) == 5


@pytest.mark.parametrize("rejected", [["max_tokens"], ["seed"], ["temperature", "max_tokens", "seed"]])
def test_fields_that_a_model_rejects_are_left_out(run, server, rejected):
    def respond(request):
        unknown = [f"Unsupported parameter: '{field}'." for field in rejected if field in request]
        return (400, {"error": {"message": unknown[0]}}) if unknown else good(request)

    server.respond = respond
    assert len(run().rows) == 6
    assert server.requests[-1]["max_completion_tokens" if "max_tokens" in rejected else "max_tokens"] == 800
    assert run().usage["num_new_replies"] == 0


def test_a_setting_that_the_user_chose_is_not_dropped(run, server):
    for message, options in [("temperature is not supported", {"temperature": 0.3}), ("max_tokens is too large", {})]:
        server.script = [(400, {"error": {"message": message}})]
        with pytest.raises(InputError, match=message):
            run(ROWS[:1], **options)


def test_replies_of_format_1_are_found_and_its_stored_errors_are_asked_again(run, server, tmp_path):
    server.script = [completion("")]
    run(ROWS[:2], concurrency=1, num_attempts=1)
    assert run(ROWS[:2], num_attempts=1).usage["num_new_replies"] == 0
    with (tmp_path / "out.replies.jsonl").open("w") as journal:
        for sent, text in zip(server.requests, ["", "Stored."], strict=True):
            request = {field: sent[field] for field in ("model", "messages", "max_tokens", "temperature", "seed")}
            name = hashlib.sha256(json.dumps([f"{server.url}/", request]).encode()).hexdigest()
            reply = {"text": text, "is_cut_off": False, "prompt_tokens": 0, "completion_tokens": 0}
            print(json.dumps({"format_version": 1, "request": name, "reply": reply}), file=journal)
    result = run(ROWS[:2], num_attempts=1, overwrite=True)
    assert (result.verdicts["accepted"], result.verdicts.total(), len(server.requests)) == (1, 2, 3)


def test_files_of_others_are_safe(run, server, tmp_path):
    (tmp_path / "out.jsonl").write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        run()
    (tmp_path / "out.replies.jsonl").write_text("mine")
    with pytest.raises(InputError, match="line 1"):
        run()
    assert not server.requests
    assert (tmp_path / "out.replies.jsonl").read_text() == "mine"


def test_a_killed_job_finishes_with_the_unbroken_result(run, server, tmp_path):
    write_rows(source := tmp_path / "in.jsonl", ROWS)
    unbroken = make_variants(source, tmp_path / "unbroken.jsonl", base_url=server.url)
    server.requests.clear()

    def kill_at_the_fourth(request):
        if len(server.requests) == 4:
            job.kill()
        return good(request)

    server.respond = kill_at_the_fourth
    arguments = ["--output", tmp_path / "out.jsonl", "--base_url", server.url, "--concurrency", "1"]
    job = subprocess.Popen([sys.executable, "-m", "hf_diversity", "variants", source, *arguments])
    assert job.wait(120) != 0
    with (tmp_path / "out.replies.jsonl").open("a") as journal:
        journal.write('{"format_version": 1, "requ')
    resumed = run()
    assert (resumed.rows, resumed.usage["num_new_replies"]) == (unbroken.rows, 3)
    assert run().usage["num_new_replies"] == 0
