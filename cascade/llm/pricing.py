"""Token counts and token prices, and the cost of a call. No other module prices a token."""

from typing import Any, NamedTuple, Self

from msgspec import Struct

from cascade.errors import InputError

MAX_TOKEN_COUNT = 10**10
# The surcharge of OpenAI and Anthropic, which are the providers that report cache writes.
_DEFAULT_CACHE_WRITE_FACTOR = 1.25


class UnknownPriceError(InputError):
    """A model has neither a configured price nor a published one."""

    def __init__(self, model_name: str, cause: str) -> None:
        super().__init__(
            f"{model_name}: no price, because {cause}. In the model's table in the config, set "
            "price_input and price_output (dollars per million tokens), or "
            'price_as = "provider/model".'
        )


class _PromptTokensDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_creation_tokens: int | None = None  # LiteLLM's name for `cache_write_tokens`


_NO_DETAILS = _PromptTokensDetails()


class TokenUsage(Struct, gc=False):
    """The `usage` object of a chat completion. A count of None is unknown, not zero.

    `completion_tokens` is the billed count. It includes the reasoning tokens that Gemini and xAI
    report only in `total_tokens`.
    """

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _PromptTokensDetails | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    cache_read_input_tokens: int | None = None  # gateways to Anthropic
    cache_creation_input_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.total_tokens and self.prompt_tokens:
            self.completion_tokens = max(
                self.completion_tokens or 0, self.total_tokens - self.prompt_tokens
            )

    @property
    def cached_tokens(self) -> int:
        """The number of `prompt_tokens` that were read from the provider's cache."""
        details = self.prompt_tokens_details or _NO_DETAILS
        return (
            details.cached_tokens
            or self.prompt_cache_hit_tokens
            or self.cache_read_input_tokens
            or 0
        )

    @property
    def cache_write_tokens(self) -> int:
        """The number of `prompt_tokens` that were written to the provider's cache."""
        details = self.prompt_tokens_details or _NO_DETAILS
        return (
            details.cache_write_tokens
            or details.cache_creation_tokens
            or self.cache_creation_input_tokens
            or 0
        )


class Tokens(NamedTuple):
    """The billed token counts of one call.

    Parameters
    ----------
    input : int
        Input tokens, including those read from the cache and those written to it.
    output : int
        Output tokens, including hidden reasoning.
    cached : int, default=0
        The number of input tokens that were read from the cache.
    cache_write : int, default=0
        The number of input tokens that were written to the cache.
    """

    # The oracle stores this tuple as a JSON array, so the order of the fields is fixed.
    input: int
    output: int
    cached: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    @property
    def is_valid(self) -> bool:
        has_valid_cache_counts = self.cached + self.cache_write <= self.input
        return min(self) >= 0 and has_valid_cache_counts and 0 < self.total <= MAX_TOKEN_COUNT

    @classmethod
    def from_usage(cls, usage: TokenUsage) -> Self | None:
        """Convert a server's counts, or return None if they are missing, all zero or invalid."""
        if usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        tokens = cls(
            usage.prompt_tokens,
            usage.completion_tokens,
            usage.cached_tokens,
            usage.cache_write_tokens,
        )
        return tokens if tokens.is_valid else None


class TokenPrices(Struct, frozen=True, omit_defaults=True):
    """A model's prices, in dollars per million tokens. msgspec converts it to and from JSON.

    Attributes
    ----------
    input, output, cached, cache_write : float
    per_call : float
        Dollars for each call, whatever its length.
    long_context_start : int
        A call with more input tokens than this is priced wholly at `long_context`, if that is set.
    long_context : TokenPrices or None
    """

    input: float
    output: float
    cached: float
    cache_write: float
    per_call: float = 0.0
    long_context_start: int = 0
    long_context: TokenPrices | None = None

    @classmethod
    def from_optional(
        cls,
        input_price: float | None,
        output_price: float | None,
        cached_price: float | None = None,
        cache_write_price: float | None = None,
    ) -> Self | None:
        """Return None if `input_price` or `output_price` is None.

        `cached_price` defaults to `input_price`, and `cache_write_price` to 1.25 times that.
        """
        if input_price is None or output_price is None:
            return None
        if cache_write_price is None:
            cache_write_price = _DEFAULT_CACHE_WRITE_FACTOR * input_price
        cached_price = input_price if cached_price is None else cached_price
        return cls(input_price, output_price, cached_price, cache_write_price)

    def compute_cost(
        self,
        input_tokens: Any,
        output_tokens: Any,
        cached_tokens: Any = 0,
        cache_write_tokens: Any = 0,
    ) -> Any:
        """Return the cost in dollars, as in `compute_cost(*tokens)` for a `Tokens`.

        The counts are numbers, or numpy arrays with one element per call, in which NaN gives NaN.
        """
        microdollars = (
            (input_tokens - cached_tokens - cache_write_tokens) * self.input
            + cached_tokens * self.cached
            + cache_write_tokens * self.cache_write
            + output_tokens * self.output
        )
        cost = self.per_call + microdollars / 1e6
        if self.long_context is None:
            return cost
        long_cost = self.long_context.compute_cost(
            input_tokens, output_tokens, cached_tokens, cache_write_tokens
        )
        return cost + (input_tokens > self.long_context_start) * (long_cost - cost)
