"""Track which model a tier's server runs, from the names in its responses."""

from cascade.llm.model_names import is_same_model


class ServedModel:
    """The names that a server has reported in response to requests for `requested_name`.

    One deployment may use two names. For example, its streams echo the requested alias, and its
    other responses name the snapshot behind the alias. An echo never replaces such a name.
    """

    def __init__(self, requested_name: str) -> None:
        self._requested_name = requested_name
        self._latest_name: str | None = None
        self._resolved_name: str | None = None  # the latest name that is not an echo
        self._has_unstreamed_response = False
        self._matches_by_name: dict[str, bool | None] = {}

    @property
    def name(self) -> str:
        """The most specific name that is known."""
        return self._resolved_name or self._requested_name

    @property
    def is_unresolved(self) -> bool:
        """Whether no response so far could have shown the model behind an alias."""
        return self._resolved_name is None and not self._has_unstreamed_response

    def record_name(self, reported_name: str | None, *, is_streamed: bool) -> None:
        name = reported_name or self._requested_name
        if name == self._latest_name and (is_streamed or self._has_unstreamed_response):
            return
        self._latest_name = name
        self._has_unstreamed_response |= not is_streamed
        self._matches_by_name.clear()
        is_abbreviation = len(name) < len(self._resolved_name or "") and is_same_model(
            name, self.name
        )
        if name != self._requested_name and not is_abbreviation:
            self._resolved_name = name

    def is_model(self, fitted_name: str) -> bool | None:
        """Return whether the server runs the model `fitted_name`; None if that is not yet known."""
        if fitted_name not in self._matches_by_name:
            self._matches_by_name[fitted_name] = self._compare_name(fitted_name)
        return self._matches_by_name[fitted_name]

    def _compare_name(self, fitted_name: str) -> bool | None:
        if fitted_name == self._requested_name:  # the fit saw the echo, so an echo matches it
            return is_same_model(fitted_name, self._latest_name or fitted_name)
        return None if self.is_unresolved else is_same_model(fitted_name, self.name)
