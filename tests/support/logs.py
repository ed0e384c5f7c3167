"""Audit logs to test with."""

import shutil

from support.site import DATA
from turnout.audit.key import key_path, read_key
from turnout.audit.verify import Verifier

SAMPLE_KEY = "example-key-for-tests-only-0123456789abcdef"

# Dispatches until it is killed, and after each `route` has returned writes the receipt's HMAC to stdout.
DISPATCH_FOREVER = """
import os, turnout
router = turnout.Router.load("generated/routing-table.json")
while True:
    os.write(1, router.route("developer", "x" * 900).receipt.encode() + b"\\n")
"""
DISPATCH_SOME = """
import sys, turnout
router = turnout.Router.from_config()
for number in range(int(sys.argv[1])):
    router.route("developer", f"T-{number}")
"""


def use_sample_key(site):
    site.key.parent.mkdir(parents=True, exist_ok=True)
    site.key.write_text(SAMPLE_KEY + "\n")
    site.key.chmod(0o600)


def use_sample(site, name):
    use_sample_key(site)
    shutil.copytree(DATA / "audit-logs" / name, site.audit)


def findings(folder):
    return Verifier(folder, read_key(key_path())).verify()


def kinds(site, *options, code=1):
    return [each["kind"] for each in site.json("audit", "verify", *options, code=code)["problems"]]


def dispatch(site, times, **options):
    router = site.router(**options)
    return [router.route("developer", f"T-{number}") for number in range(times)]
