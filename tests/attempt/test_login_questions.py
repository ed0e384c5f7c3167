"""A CLI that waits for a login is given up on, and one that only speaks of a login is not."""

import json
from concurrent.futures import ThreadPoolExecutor

from support.site import Site, policy
from support.streams import CALLS, DONE, INIT, SAYS, classes, says

BROWSER = "Opening authentication page in your browser. Do you want to continue? [Y/n]: "
DEVICE = "! First copy your one-time code: 4F2A-9C1B\nOpen this URL to continue: https://acme.example/device\n"
FRAMED = (
    "+--------------------------------------+\n| Please visit the following URL in your browser to authorize: |\n"
    "| https://acme.example/authorize?user_code=AB12 |\n| Waiting for authorization to complete... |\n+----+\n"
)
HANGS, GOES_ON = "sleep 600", "sleep 8; echo done"


def event(each):
    return f"{json.dumps(each)}\n"


# The CLI, what it prints on stdout and then on stderr, and what it does next.
ASKING = {
    "on stdout": ("gemini", f"\n{BROWSER}", "", HANGS),
    "on stderr, in colour": ("claude", "", f"\x1b[33m{BROWSER}\x1b[0m", HANGS),
    "after its first event": ("qwen", event(INIT), FRAMED, HANGS),
    "and takes the prompt for a no": ("gemini", f"\n{BROWSER}hello", "No input provided via stdin.\n", "exit 42"),
    "and exits with 0": ("gemini", BROWSER, "", "exit 0"),
    "for a code": ("acme", "Acme 2.1\n", "Enter the authorization code: ", HANGS),
    "for a key": ("acme", "Please enter your Acme API key: ", "", HANGS),
    "for a key press": ("acme", "You are not logged in.\nPress Enter to log in with your browser...\n", "", HANGS),
    "with a device code": ("acme", f"Acme 2.1\n{DEVICE}", "", "while sleep 0.5; do printf .; done"),
    "in one sentence": ("acme", "", "To sign in, open https://acme.example/x and enter the code H7K2M9QPL.\n", HANGS),
    "to accept terms": ("acme", "Do you accept the terms of service? [y/N] ", "", HANGS),
    "and gives up": ("acme", "Do you want to log in now? (y/n) ", "Aborted.\n", "exit 1"),
}
WORKING = {
    "a quotation in an event": (
        "claude",
        event(INIT) + event(says(BROWSER)),
        "",
        f"sleep 8; echo '{json.dumps(DONE)}'",
    ),
    "a tool's question": ("claude", event(INIT) + event(CALLS), BROWSER, f"sleep 8; echo '{json.dumps(DONE)}'"),
    "a question that it got past": (
        "claude",
        f"{BROWSER}\n{event(INIT)}",
        "",
        f"sleep 8; echo '{json.dumps(SAYS)}'; echo '{json.dumps(DONE)}'",
    ),
    "a tool server's login": ("gemini", "", f"MCP server 'docs' needs a login.\n{BROWSER}", GOES_ON),
    "a banner": (
        "claude",
        "Acme wrapper 2.1\nSigned in as ada. To log in to another account, visit us.\n",
        "",
        GOES_ON,
    ),
    "a slow start": ("acme", "Authenticating...\n", "Checking your login at https://acme.example\n", GOES_ON),
    "a wrapper that fetches a token": ("acme", "Waiting for authentication...\n", "", GOES_ON),
    "a login that worked": ("acme", f"{DEVICE}Logged in as ada\n", "", GOES_ON),
    "a quotation in a sentence": ("acme", f'The script prints "{BROWSER}"', "", GOES_ON),
    "a quotation after prose": ("acme", f"I will look at the script.\n{BROWSER}", "", GOES_ON),
    "a quotation after a colon": ("acme", f"login.sh:\n{BROWSER}\n", "", GOES_ON),
    "a line of a file": ("acme", f"$ cat login.txt\n{BROWSER}\n", "", GOES_ON),
    "an echo of the prompt": ("acme", "Enter the authorization code:\n", "", GOES_ON),
    "another question": ("acme", "Apply the edit? [Y/n] ", "", GOES_ON),
}


def ending(folder, name, cli, stdout, stderr, then):
    """The classes of its attempts, and who would get the next job."""
    site = Site(folder / name.replace("'", ""))
    site.write_policy(policy({"developer": [f"{cli}/model", "codex/gpt-5.2"]}, adapters={"acme": {"args": []}}))
    (site.root / "out").write_text(stdout)
    (site.root / "err").write_text(stderr)
    site.install("codex")
    site.install(cli, script=f"cat ../out; sleep 0.3; cat ../err >&2\n{then}")
    prompt = f"Reword this:\n{stdout}" if "echo of the prompt" in name else "hello"
    result = site.json("run", "developer", prompt, "--timeout", 40, code=None)
    return classes(result), site.json("route", "developer")["adapter"]


def endings(folder, cases):
    with ThreadPoolExecutor(len(cases)) as pool:  # they mostly wait
        return dict(zip(cases, pool.map(lambda name: ending(folder, name, *cases[name]), cases), strict=True))


def test_a_cli_that_asks_for_a_login_is_benched(tmp_path):
    assert endings(tmp_path, ASKING) == dict.fromkeys(ASKING, (["auth", "ok"], "codex"))


def test_one_that_is_at_work_is_left_alone(tmp_path):
    assert endings(tmp_path, WORKING) == {name: (["ok"], cli) for name, (cli, *_) in WORKING.items()}
