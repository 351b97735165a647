"""Who may use the proxy, and which headers and keys pass through it."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from agentgym_roleagent._keys import SHORTEST_KEY

EPISODE_HEADER = "X-Episode"
# These describe one hop, or an encoding that the proxy undoes.
_NOT_PASSED = {
    *("accept-encoding", "connection", "content-encoding", "content-length", "expect", "host"),
    *("keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer"),
    *("transfer-encoding", "upgrade", EPISODE_HEADER.lower()),
}
_KEY_HEADERS = ("authorization", "api-key", "x-api-key")


@dataclass(frozen=True, slots=True)
class Keys:
    """Each is "" if there is none."""

    own: str = field(default="", repr=False)
    """What clients must present."""
    upstream: str = field(default="", repr=False)
    judge: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not all(key.isascii() and key.isprintable() for key in (self.own, self.upstream)):
            raise ValueError("A key holds a character that a header cannot carry.")

    def check_host(self, host: str) -> None:
        if not (self.own or is_loopback(host)):
            raise ValueError(
                f"Others could reach the proxy at {host!r}, so it needs a key. Put one in an "
                "environment variable, and give that variable's name to --key."
            )

    def refusal(self, headers: Mapping[str, str]) -> tuple[int, str] | None:
        """The status and the reason, if a request with these headers is not let in."""
        if self.own:
            given = (key.encode(errors="replace") for key in _presented(headers))
            if any(hmac.compare_digest(key, self.own.encode()) for key in given):
                return None
            return 401, "The proxy's key is missing or wrong."
        if not is_from_a_web_page(headers.get("Host"), headers.get("Origin")):
            return None
        return 403, "Without --key, the Host and any Origin must be this machine's loopback."

    def for_upstream(self, headers: Mapping[str, str]) -> list[tuple[str, str]]:
        """The client's key goes on, unless it is the proxy's own or the upstream has another."""
        passed = passed_on(headers)
        if self.own or self.upstream:
            passed = [pair for pair in passed if pair[0].lower() not in _KEY_HEADERS]
        if self.upstream:
            passed.append(("Authorization", f"Bearer {self.upstream}"))
        if self.upstream and "anthropic-version" in headers:
            passed.append(("x-api-key", self.upstream))
        return passed

    def secrets(self, headers: Mapping[str, str]) -> list[str]:
        keys = {self.own, self.upstream, self.judge, *_presented(headers)}
        return [key for key in keys if len(key) >= SHORTEST_KEY and key.isascii()]


def passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_PASSED]


def is_from_a_web_page(host: str | None, origin: str | None) -> bool:
    """Any page in the user's browser can reach the loopback address, and these headers show it."""
    addresses = [f"//{host or 'localhost'}", "//localhost" if origin is None else origin]
    return not all(is_loopback(_host_in(address)) for address in addresses)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host_in(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


def _presented(headers: Mapping[str, str]) -> list[str]:
    values = (headers.get(name, "").strip() for name in _KEY_HEADERS)
    return [value[7:].strip() if value[:7].lower() == "bearer " else value for value in values]
