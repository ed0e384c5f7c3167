"""Keeping secrets out of what Turnout stores and prints: expanding `${VAR}` references, and redacting text."""

import json
import os
import pwd
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from turnout.errors import ConfigError

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# The patterns are compiled on first use, as most commands never look for a secret.
_KEY = (
    r"(?:sk-[\w*-]{16,}|AIza[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[abpr]-[\w-]{10,}"
    r"|AKIA[A-Z0-9]{16}|eyJ[\w-]{10,2000}\.[\w.-]{10,})"
)
KEY_SHAPE = rf"\b{_KEY}"
URL_PASSWORD = (
    r"(?i)://[^/:@\s]{0,200}:([^\s]{1,500})@|rediss?://([^/:@\s]{1,500})@"
    r"|[?&](?:\w{1,30}_)?(?:password|key|token|secret)=([^&\s]+)"
    r"|(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([^\s\"']+)"
)
BEARER = r"(?i)\b(?:bearer|authorization: ?(?:token|basic)|x-api-key:|api[ _-]?key(?: provided)?[:=]) ?([^\s\"',]{8,})"
_SECRET_NAME = re.compile(r"(?:(?:^|[_-]|API)KEY|TOKEN|SECRET|PASSWORD|PASSWD|[_-]PASS|[_-]PAT)(?:[_-]?\d+)?$", re.I)
_SHORTEST_SECRET = 6
# The patterns below are used only to redact. They match too much harmless text to be a reason to refuse a policy.
_LOOSE_NAME = r"(?i)SECRET|PASS(?:W|PHRASE)|CREDENTIAL|PRIVATE_KEY|_PWD$|(^|_)(PW|PIN|PASS|SALT|AUTH|COOKIE|HEADERS?)$"
# What a dotenv file holds besides secrets: by the end of its name, or by its value.
_SETTING_NAME = (
    r"(?i)(?:^|_)(?:ENV|ENVIRONMENT|MODE|STAGE|LEVEL|HOST|HOSTNAME|DOMAIN|PORT|DIR|PATH|FILE|HOME|NAME|USER|USERNAME|DB"
    r"|DATABASE|SCHEMA|REGION|BUCKET|TZ|TIMEZONE|LANG|LOCALE|VERSION|MODEL|MODULE|DRIVER|BRANCH|IMAGE|APP|PROJECT)$"
)
_SETTING_VALUE = r"(?i)true|false|yes|no|on|off|null|none|[\d.]{1,6}|[a-z+]+://[\w.:-]*(?:/[a-z\d_.-]{0,16})*"
# Passwords of development set-ups. They are everyday words too, so they are hidden only after their variable's name.
_EVERYDAY = (
    "admin|change_?me|database|default|develop(?:ment)?|docker|elastic|example|guest|keycloak|local(?:host)?|mariadb"
    "|minio(?:admin)?|mongo(?:db)?|mysql|password|postgres(?:ql)?|rabbitmq|redis|secret|test(?:ing)?"
)
_WORD = r"[A-Za-z][a-z_-]{0,15}|[A-Z]{1,12}|\d{1,9}"
REDACTED = "[redacted]"
_COLOUR = r"\x1b\[[\d;]{0,40}[mK]"
# A key starts a word. In JSON, in a URL and in logged colours, the break before a word ends in a letter or a digit.
_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%\w\w)|(?<=\\u\w{4})|(?<=[\[\d][mK]))"
_LABEL = r"(?:secret(?:[_-]\w{1,20})?|passw(?:or)?d|token|(?:api|access|private|secret)[_-]?key)"
_IN_FILES_AND_COMMANDS = (
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[\s\w+/=:,\\]{0,8000}(?:-----END [A-Z ]{0,30}PRIVATE KEY-----)?)",
    rf"(?=[sAgxerhnpwyS]){_START}"
    rf"({_KEY}|(?:[sr]k_(?:live|test)_|hf_|glpat-|npm_|pypi-|xai-|gsk_|whsec_|ya29\.|SG\.)[\w.-]{{20,}})",
    rf"(?i:{_LABEL})\\?[\"']? ?[:=] ?\\?[\"'](?![$<{{])([^\s\"'\\]{{6,500}})",  # "api_key": "...", and code
    r"(?:SECRET\w{0,20}|PASSW(?:OR)?D|TOKEN|_KEY|--(?:password|token|secret|api-key))=(?![$<{\"'])([^\s&;\"']{4,500})",
    rf"(?im){_LABEL}(?:: | = )(?![$<{{\[])((?=\S{{0,500}}\d)[\w+/=!@#%^&*.-]{{8,500}})\r?$",  # YAML and INI
    r'"(?:auth|\w{0,20}[Pp]assword)": ?"(?![$<{])([^"\n]{6,500})"',  # Docker's logins, and a password with spaces
    rf"(?i)<[\w-]{{0,30}}{_LABEL}>(?![${{])([^<\n]{{4,500}})</",  # XML
    r"\bmachine \S{1,200}\s{1,9}login\s{1,9}\S{1,200}\s{1,9}password\s{1,9}(\S{4,500})",  # .netrc
    r"(?:\s--(?:password|token|api-key) |\bsshpass -p ?|\b(?:mysql|mariadb)\w{0,9} [^\n|;&]{0,200}?(?<!\S)-p"
    r"|\bcurl [^\n|;&]{0,200}?(?<!\S)(?:-u|--user) ?[\"']?[^\s:]{1,200}:)[\"']?(?![$<{-])([^\s&;\"']{4,500})",
)
_WORTH_A_LOOK = r"secret|passw|token|key|\"auth\"|sshpass|mysql|mariadb|curl |[a-z0-9_.*-]{19}"


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def suggests_a_secret(name: str) -> bool:
    return names_a_secret(name) or bool(re.search(_LOOSE_NAME, name))


def marking_references(environ: Mapping[str, str], templates: Iterable[str]) -> dict[str, str]:
    """`environ`, for `redact`. What a template takes from it by `${VAR}` counts as a secret, unless it is a path."""
    values = {name: environ.get(name, "") for each in templates for name in REFERENCE.findall(each)}
    return {**environ, **{f"{name}_SECRET": value for name, value in values.items() if not value.startswith("/")}}


def unset_references(template: str, environ: Mapping[str, str]) -> list[str]:
    # CI systems turn a missing secret into an empty variable.
    return [name for name in REFERENCE.findall(template) if not environ.get(name)]


def expand(template: str, environ: Mapping[str, str], setting: str) -> str:
    if unset := unset_references(template, environ):
        raise ConfigError(f"{setting} needs the environment variable {unset[0]}, which is not set.")
    return REFERENCE.sub(lambda match: environ[match[1]], template)


def redact(text: str, environ: Mapping[str, str]) -> str:
    """Hide the environment's secrets, and whatever else looks like a key."""
    redactor = Redactor()
    redactor.learn(environ)
    return redactor.redact(text)


class Redactor:
    """Hides the secrets that it has learnt, and whatever else looks like a key.

    How a value is hidden depends on how likely it is to turn up by chance. A random one is hidden everywhere, a word
    only where it stands by itself, and an everyday word only after its variable's name.
    """

    def __init__(self) -> None:
        self._anywhere: set[str] = set()
        self._in_context: set[str] = set()  # patterns, whose last group is the secret
        self.longest = 0

    def learn(self, environ: Mapping[str, str]) -> bool:
        """Take the values of the variables whose names suggest a secret. Returns whether one was new."""
        return self._take(environ.items(), _is_secret)

    def learn_dotenv(self, values: Collection[tuple[str, str]]) -> bool:
        """As `learn`. Such a file is where secrets are kept, so here a value is one unless it is clearly a setting."""
        return self._take(values, lambda name, value: _is_secret(name, value) or not _is_a_setting(name, value))

    def redact(self, text: str) -> str:
        # Colours may split a secret, or part it from its label, as `grep --color` does. Such a text loses its colours.
        if "\x1b" in text and (hidden := self._redact(plain := re.sub(_COLOUR, "", text))) != plain:
            return hidden
        return self._redact(text)

    def _take(self, values: Collection[tuple[str, str]], is_secret: Callable[[str, str], bool]) -> bool:
        known = len(self._anywhere) + len(self._in_context)
        secret = [(name, value.strip()) for name, value in values if value.strip() and is_secret(name, value)]
        public = {value for name, value in values if re.search(_SETTING_NAME, name) and not is_secret(name, value)}
        for name, value in secret:
            self.longest = max(self.longest, len(name) + 2 * len(value))
            is_word = bool(re.fullmatch(_WORD, value))
            if len(value) >= _SHORTEST_SECRET and not is_word and (suggests_a_secret(name) or _looks_random(value)):
                self._anywhere.update(_spellings(value))
                continue
            spelt = "|".join(map(re.escape, _spellings(value)))
            self._in_context.add(rf"""{re.escape(name)}\\?["']?[ \t]*[=:][ \t]*\\?["']?({spelt})""")
            is_everyday = value in public or value.lower() in name.lower() or re.fullmatch(_EVERYDAY, value, re.I)
            if len(value) >= _SHORTEST_SECRET and suggests_a_secret(name) and not is_everyday:
                self._in_context.add(rf"(?<![\w/.-])({spelt})(?![\w/-]|\.\w)")
        return len(self._anywhere) + len(self._in_context) > known

    def _redact(self, text: str) -> str:
        for value in sorted(self._anywhere, key=len, reverse=True):
            text = text.replace(value, REDACTED)
        # These patterns are slow to compile, so skip them unless the text could match one.
        more = _IN_FILES_AND_COMMANDS if re.search(_WORTH_A_LOOK, text.lower()) else ()
        for pattern in (*sorted(self._in_context), KEY_SHAPE, URL_PASSWORD, BEARER, *more):
            text = re.sub(pattern, _without_last_group, text)
        return text


def _is_secret(name: str, value: str) -> bool:
    """A path only says where a secret is, unless the name leaves no doubt. A switch is never one."""
    is_named = names_a_secret(name) or (suggests_a_secret(name) and not value.startswith(("/", "./", "~/")))
    return is_named and value.lower() not in ("0", "1", "true", "false")


def _is_a_setting(name: str, value: str) -> bool:
    holds_more = re.search(r"(?i)(?:pwd|password|key)=|(?=[a-z]{0,19}\d)[a-z\d]{20}", value)
    return bool(re.fullmatch(_SETTING_VALUE, value) or (re.search(_SETTING_NAME, name) and not holds_more))


def _looks_random(value: str) -> bool:
    """Unlike the name of a file, a class or a host, which the next agent needs to read."""
    has_a_code = any(not (each.isalpha() or each.isdigit()) for each in re.findall(r"[^\W_]{8,}", value))
    return has_a_code or bool(re.search(r"[^\W_]{32}|[^\w ./,:-]", value))


def _spellings(value: str) -> list[str]:
    """As it is, as it stands in JSON or between quotes, and line by line, since `grep` shows a part of a long key."""
    lines = [line.strip() for line in value.splitlines() if len(line) >= 16]
    return sorted({value, json.dumps(value, ensure_ascii=False)[1:-1], *lines}, key=len, reverse=True)


def _without_last_group(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + REDACTED + match.string[end : match.end()]


_LONGEST_REASON = 500


def storable_reason(reason: str) -> str:
    """The reason with its secrets redacted. Raises ConfigError if it is too long."""
    if not isinstance(reason, str):
        raise ConfigError(f"The reason is text, not a {type(reason).__name__}.")
    if len(reason) > _LONGEST_REASON:
        raise ConfigError(f"The reason is longer than the limit of {_LONGEST_REASON} characters.")
    return redact(reason.strip(), os.environ)


def operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or os.environ.get("USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
