"""Whether the pages so far are all of them."""

from enum import Enum, auto

import httpx

from extractors.clients.api.page import Page
from extractors.clients.api.paginators import Paginator
from extractors.clients.api.signs import Sign, as_count, as_flag, links
from extractors.clients.http.messages import as_text
from extractors.errors import InvalidConfig, MalformedInput, SourceUnavailable, shown

IGNORED = "none"
"""As a path, it says that the usual names mean something else on this server."""


class Outlook(Enum):
    MORE = auto()
    UNKNOWN = auto()
    SHORT = auto()  # smaller than the first page, or than asked for, which a capped page is too
    LIKELY_END = auto()  # by a name that other servers use otherwise, so the next page is still tried
    END = auto()


class Tally:
    def __init__(self, paginator: Paginator) -> None:
        self._settings, self._from_the_top = paginator.settings, paginator.starts_at_the_top
        self._is_numbered = paginator.is_numbered
        self.pages = self.rows = self._full_count = self._last_count = 0
        self.outlook = Outlook.UNKNOWN
        self._more: Sign | None = None
        self._total: Sign | None = None
        self._totals: tuple[int, ...] = ()
        """The least and the greatest so far."""
        self._page_total: Sign | None = None

    def add(self, page: Page) -> None:
        settings = self._settings
        self.pages, self.rows = self.pages + 1, self.rows + page.count
        if self.pages == 1:
            self._full_count = max(page.count, settings.limit or 0)
            self._from_the_top &= not {"prev", "previous"} & links(page.response.headers).keys()
        self._more = self._sign(page, "more", "has_more_path")
        if total := self._sign(page, "total", "total_path"):
            self._require_no_shift(page, total)
        self._total, self._last_count = total or self._total, page.count
        self._page_total = self._sign(page, "pages", "total_pages_path") or self._page_total
        if self._total:
            totals = (*self._totals, self._total.value)
            self._totals = min(totals), max(totals)
        self.outlook = self._outlook(page)

    def pages_left(self, page: Page) -> int | None:
        if self._page_total:
            return int(self._page_total.value) - self.pages
        return -((self.rows - int(self._total.value)) // page.count) if self._total and page.count else None

    def require_all(self, page: Page, is_configured: bool) -> None:
        """For when no next page is to be had."""
        if self.outlook is Outlook.END:
            return
        if not is_configured and self.pages == 1 and (pointer := page.signs.get("next")) and pointer.value:
            raise _paging_needed(page, pointer)
        if self._more and self._more.value:
            raise self._more_pages(page, is_configured, self._more, "has_more_path")
        if self._from_the_top and self._total and self.rows < min(self._totals):
            raise self._more_pages(page, is_configured, self._total, "total_path")
        if self._from_the_top and self.rows and self._page_total and self.pages < self._page_total.value:
            raise self._more_pages(page, is_configured, self._page_total, "total_pages_path")

    def _require_no_shift(self, page: Page, total: Sign) -> None:
        """When rows go from a list, later ones move up into pages that have been read."""
        fall = self._total.value - total.value if self._total and self._is_numbered else 0
        # A total may count only the rows that are left, or those of its own page.
        if fall > 0 and fall not in (self._last_count, page.count) and total.value != page.count:
            raise SourceUnavailable(
                f"The {shown(total.path)} of {page.where} fell by {fall:,} between two pages, so rows could be missed. "
                f"Run the job again, or page by a cursor. If it is an estimate, set pagination.total_path to {IGNORED}."
            )

    def _more_pages(self, page: Page, is_configured: bool, sign: Sign, setting: str) -> Exception:
        if self.pages == 1 and not is_configured:
            return _paging_needed(page, sign)
        return MalformedInput(
            f"The pages of {page.where} end after {self.rows:,} rows, though its {shown(sign.path)} is "
            f"{as_text(not sign.value if sign.is_negated else sign.value)}. Check PAGINATION, or ask for fewer rows if "
            f"the server caps its results. If that field means something else, set pagination.{setting} to {IGNORED}."
        )

    def _outlook(self, page: Page) -> Outlook:
        settings, total, pages = self._settings, self._total, self._page_total
        for condition in settings.stop_conditions:
            found = page.find(condition.response_path) if condition.response_path else None
            if found and as_text(found.value) == as_text(condition.value):
                return Outlook.END
        if self._more:
            return Outlook.MORE if self._more.value else Outlook.END
        if total and (relation := page.find(f"{total.path.removesuffix('value')}relation") if page.document else None):
            total = None if relation.value == "gte" else total  # a search engine stops counting at some number
        if total and (self.rows >= total.value if settings.total_path else self.rows == total.value):
            # An unnamed total might count only its own page, or only the rows that are left.
            is_sure = settings.total_path or (self.pages > 1 and self._totals[0] == self._totals[1])
            return Outlook.END if is_sure else Outlook.LIKELY_END
        if pages and self.pages >= pages.value:
            is_sure = settings.total_pages_path or (self.pages == pages.value and "total" in pages.path.lower())
            return Outlook.END if is_sure else Outlook.LIKELY_END
        if pages and self._from_the_top and settings.type == "page":
            return Outlook.MORE
        relations = links(page.response.headers)
        if not page.count and settings.type == "page" and _has_later_pages(relations, settings.param or "page"):
            return Outlook.MORE
        if ("next" in page.signs and not page.signs["next"].value) or (relations and "next" not in relations):
            return Outlook.LIKELY_END
        return Outlook.SHORT if page.count < self._full_count else Outlook.UNKNOWN

    def _sign(self, page: Page, kind: str, setting: str) -> Sign | None:
        path = getattr(self._settings, setting)
        if path is None or path == IGNORED:
            return None if path else page.signs.get(kind)
        found = page.find(path)
        value = found and (as_flag if kind == "more" else as_count)(found.value)
        if value is None and self.pages == 1 and page.count:
            raise page.missing(f"pagination.{setting}", path)
        return None if value is None else Sign(path, value)


def _has_later_pages(relations: dict[str, str], param: str) -> bool:
    """Whether the next page is not past the last. Some servers link to a next page for ever."""
    following, last = (
        as_count(httpx.QueryParams(relations.get(name, "").partition("?")[2]).get(param)) for name in ("next", "last")
    )
    return following is not None and last is not None and following <= last


def _paging_needed(page: Page, sign: Sign) -> InvalidConfig:
    """For an answer that shows a next page when no paging is set."""
    pointer = page.signs.get("next")
    if sign.path.endswith("pageInfo.hasNextPage"):
        advice = "relay"
    elif pointer and isinstance(pointer.value, str) and pointer.value.startswith(("http", "/", "?")):
        advice = f"{{type: next_url, path: {shown(pointer.path)}}}"
    elif pointer and pointer.value:
        advice = f"{{type: cursor, path: {shown(pointer.path)}, param: NAME}}"
    else:
        advice = "page" if sign is page.signs.get("pages") else "offset, page or last_id"
    return InvalidConfig(
        f"{page.where} has more pages, as its {shown(sign.path)} shows. Set PAGINATION to {advice}; or to none, to "
        "read only this page."
    )
