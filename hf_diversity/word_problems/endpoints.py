"""Requests to an OpenAI-compatible endpoint: which key it may see, and what each kind of error means."""

import logging
import os
import re
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from hf_diversity.core.options import InputError
from hf_diversity.word_problems.options import VariantOptions

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY = "OPENAI_API_KEY"
MIN_KEY_LENGTH = 8  # a shorter one is a placeholder, and hiding it would garble the text
RETRY_SECONDS = 0.5, 8.0  # the first and the longest pause, as in the openai package

_ABOUT_THE_PROMPT = re.compile(
    r"context[ _](?:length|window|size)|too long|content[ _](?:filter|policy|management)|moderation|flagged",
    re.IGNORECASE,
)
_ABOUT_A_VALUE = re.compile(r"too large|exceed|less than|at most|afford|credit", re.IGNORECASE)

logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    text: str
    is_cut_off: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Refused(Exception):
    """The endpoint will not serve this request, though it may serve others."""


class Endpoint:
    """Safe to share between threads. Close its `client` when done."""

    def __init__(self, options: VariantOptions) -> None:
        try:
            import openai
        except ImportError:
            raise InputError("method='llm' needs the openai package; run pip install openai") from None
        own_url = os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        url = options.base_url or own_url
        is_own = _origin(url) in (_origin(own_url), _origin(OPENAI_URL))
        self.options = options
        self._key_variable = options.api_key_env or (OPENAI_KEY if is_own else None)
        self._key = os.environ.get(self._key_variable, "").strip() if self._key_variable else ""
        if options.api_key_env and not self._key:  # not quoted, since it may be the key itself
            raise InputError("api_key_env names no environment variable that is set; give the name, not the key")
        if _origin(url) == _origin(OPENAI_URL) and not self._key:
            raise InputError(f"model={options.model!r} needs a key; set {OPENAI_KEY}, or give the base_url of a server")
        self.client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",
            max_retries=options.max_retries,
            timeout=options.timeout,
        )
        hidden = dict.fromkeys(_account_headers(), openai.Omit())
        self._headers: dict[str, Any] = {} if is_own else hidden | {"Authorization": f"Bearer {self.client.api_key}"}
        self._rejected: set[str] = set()

    def send(self, request: dict[str, Any]) -> Reply:
        """Raises `Refused` if the fault is this prompt's, and `InputError` for any other that outlasts the retries."""
        for attempt in range(self.options.max_retries + 1):
            time.sleep(min(RETRY_SECONDS[0] * 2 ** min(attempt - 1, 9), RETRY_SECONDS[1]) if attempt else 0)
            response = self._post(request)
            if not (error := _error_in(response)):
                choice, usage = response.choices[0], response.usage
                return Reply(
                    self._without_key(str(choice.message.content or "")),
                    is_cut_off=choice.finish_reason == "length",
                    prompt_tokens=(usage and usage.prompt_tokens) or 0,
                    completion_tokens=(usage and usage.completion_tokens) or 0,
                )
            if _ABOUT_THE_PROMPT.search(error):
                break
        raise self._refusal(error)

    def _post(self, request: dict[str, Any]) -> Any:
        import openai

        while True:
            sent = self._adapted(request)
            try:
                return self.client.chat.completions.create(**sent, extra_headers=self._headers)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if not (field := _rejected_field(error.body, sent)):
                    raise self._refusal(str(error)) from None
                if field not in self._rejected:
                    self._rejected.add(field)
                    instead = ", with max_completion_tokens" if field == "max_tokens" else ""
                    logger.warning("The endpoint rejects %s, so requests go without it%s.", field, instead)
            except (openai.OpenAIError, AttributeError, ValueError) as error:
                name_a_key = "name the environment variable with this host's key, as in --api_key_env MY_KEY"
                remedies = {
                    401: f"check {self._key_variable}" if self._key_variable else name_a_key,
                    402: "check your credit",
                    404: "check model, and that base_url ends in /v1",
                    429: "lower concurrency, raise max_retries, or check your quota",
                }
                remedies[403] = remedies[401]
                remedy = remedies.get(getattr(error, "status_code", 0), "check base_url, and that the server is up")
                raise self._failure(str(error), remedy) from None

    def _adapted(self, request: dict[str, Any]) -> dict[str, Any]:
        renamed = {"max_tokens": "max_completion_tokens"} if "max_tokens" in self._rejected else {}
        fields = {renamed.get(field, field): value for field, value in request.items()}
        return {field: value for field, value in fields.items() if field not in self._rejected}

    def _refusal(self, error: str) -> Exception:
        if self.options.skip_refused or _ABOUT_THE_PROMPT.search(error):
            return Refused(self._without_key(error)[:200])
        return self._failure(error, "mend that, or pass --skip_refused if only some problems are refused")

    def _failure(self, error: str, remedy: str) -> InputError:
        cause = " ".join(self._without_key(error).split())
        return InputError(
            f"the request for model={self.options.model!r} failed ({cause:.300}); {remedy}. "
            "The replies so far are kept, and the same command goes on from them"
        )

    def _without_key(self, text: str) -> str:
        """Some servers quote the key when they reject it."""
        return text.replace(self._key, "[key]") if len(self._key) >= MIN_KEY_LENGTH else text


def _origin(url: str) -> tuple[str, str | None, int]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError as error:
        raise InputError(f"the endpoint {url!r:.80} will not do ({error}); give one such as {OPENAI_URL}") from None


def _account_headers() -> list[str]:
    """The headers that the openai package fills from the environment."""
    custom = (line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    return ["OpenAI-Organization", "OpenAI-Project", *(name for name in custom if name.title() != "Authorization")]


def _error_in(response: Any) -> str:
    """Gateways send HTTP 200 before they know the outcome, and then put the error in the body."""
    choice = next(iter(getattr(response, "choices", None) or ()), None)
    if error := getattr(response, "error", None) or getattr(choice, "error", None):
        return str(error)
    is_whole = getattr(choice, "message", None) and getattr(choice, "finish_reason", None) != "error"
    return "" if is_whole else "the response holds no reply"


def _rejected_field(body: object, sent: dict[str, Any]) -> str | None:
    """The first field that the error names, of those that a request can do without."""
    optional = ["max_tokens", "max_completion_tokens", "seed", *["temperature"] * (sent.get("temperature") == 1)]
    text = str(body)
    if _ABOUT_THE_PROMPT.search(text) or _ABOUT_A_VALUE.search(text):
        return None
    return next((word for word in re.findall(r"\w+", text.lower()) if word in optional and word in sent), None)
