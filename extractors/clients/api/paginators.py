"""The ways in which one page leads to the next. A position is whatever tells a page from the others."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from extractors.clients.api.endpoint import HEADER, Endpoint
from extractors.clients.api.page import Page
from extractors.clients.api.settings import Pagination
from extractors.clients.api.signs import as_count, links
from extractors.clients.http.messages import Request, next_url
from extractors.errors import InvalidConfig, MalformedInput, shown

_MISSPELLED = 0.85


class Paginator:
    """One page only. Subclasses say how to get further."""

    default_param = ""
    is_numbered = False
    """Later positions can be foretold, so several pages can be fetched at once."""

    def __init__(self, settings: Pagination, endpoint: Endpoint, fixed: Mapping[str, Any]) -> None:
        """`fixed` holds the values that every request has."""
        self.settings, self._endpoint, self._fixed = settings, endpoint, fixed
        self.param = settings.param or self.default_param
        self.first: Any = settings.start if settings.start is not None or not self.param else endpoint.given(self.param)
        self.starts_at_the_top = self.first is None

    def request(self, position: Any) -> Request:
        return self._endpoint.request({**self._fixed, self.param: position} if self.param else self._fixed)

    def after(self, position: Any, page: Page) -> Any:
        """The next position, or None."""
        return None

    def _number(self, default: int) -> int:
        if self.first is not None and as_count(self.first) is None:
            raise InvalidConfig(f"The first {self.settings.type} is {shown(self.first)}, which is not a whole number.")
        return default if self.first is None else int(self.first)

    def _pointer(self, page: Page, default_path: str, is_first: bool) -> Any:
        """The last page may leave it out, but so does a misspelled setting."""
        settings = self.settings
        path = HEADER + settings.header if settings.header else settings.path or default_path
        if found := page.find(path):
            return None if found.value in (None, "") or found.value is False else found.value
        if is_first and page.count:
            if (other := page.signs.get("next")) and other.value:
                raise InvalidConfig(
                    f"{page.where} has nothing at pagination.path {shown(path)}. Did you mean {shown(other.path)}?"
                )
            if page.document and difflib.get_close_matches(path, list(page.document.paths()), 1, _MISSPELLED):
                raise page.missing("pagination.path", path)
        return None


class Offset(Paginator):
    default_param, is_numbered = "offset", True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.first = self._number(0)
        self.starts_at_the_top = self.first == 0

    def after(self, position: int, page: Page) -> int | None:
        return position + page.count if page.count else None


class PageNumber(Paginator):
    default_param, is_numbered = "page", True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.start_is_assumed = self.first is None
        self.first = self._number(1)
        self.starts_at_the_top = self.first <= 1

    def after(self, position: int, page: Page) -> int:
        return position + self.settings.increment


class Cursor(Paginator):
    default_param = "cursor"

    def after(self, position: Any, page: Page) -> Any:
        return self._pointer(page, "next_cursor", position == self.first)


class LastId(Paginator):
    default_param = "starting_after"

    def after(self, position: Any, page: Page) -> Any:
        path = self.settings.path or "id"
        if page.count and (found := page.of_last_record(path)) is None:
            raise MalformedInput(f"The last record from {page.where} has no {shown(path)}. Check pagination.path.")
        return found if page.count else None


class Relay(Paginator):
    default_param = "after"

    def after(self, position: Any, page: Page) -> Any:
        settings = self.settings
        info = settings.page_info_path or ".".join([*page.path[:-1], "pageInfo"])
        info = info if page.find(info) or not page.find(f"data.{info}") else f"data.{info}"
        more = page.find(f"{info}.{settings.has_next_page_field}")
        if more and not more.value:
            return None
        cursor = page.find(f"{info}.{settings.end_cursor_field}")
        value = cursor.value if cursor else page.of_last_record("cursor")
        if value is None and (more or (page.count and not cursor)):
            raise InvalidConfig(
                f"{page.where} gives no {info}.{settings.end_cursor_field}. Have the query ask for "
                "pageInfo { hasNextPage endCursor }, or set pagination.page_info_path."
            )
        return value


class NextUrl(Paginator):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.first, self.param = None, ""

    def request(self, position: Any) -> Request:
        return self._endpoint.request(self._fixed, position)

    def after(self, position: Any, page: Page) -> Any:
        link = self._link(page, is_first=position is None)
        if not isinstance(link, str | None):
            raise InvalidConfig(f"The next address from {page.where} is {shown(link)}. Check pagination.path.")
        return next_url(page.response.url, link) if link else None

    def _link(self, page: Page, is_first: bool) -> Any:
        return self._pointer(page, "next", is_first)


class LinkHeader(NextUrl):
    def _link(self, page: Page, is_first: bool) -> Any:
        return links(page.response.headers).get("next")


PAGINATORS: dict[str, Callable[[Pagination, Endpoint, Mapping[str, Any]], Paginator]] = {
    "none": Paginator,
    "offset": Offset,
    "page": PageNumber,
    "cursor": Cursor,
    "last_id": LastId,
    "relay": Relay,
    "next_url": NextUrl,
    "link_header": LinkHeader,
}
