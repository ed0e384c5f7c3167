"""How the real CLIs end when a gateway, a hook or the model leaves the job undone."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.cli_table import CLIS
from support.mock_provider import Branch, Call, Hang, Say, Tokens
from support.real_cli import ELEMENTS, PROMPT, SPARE, IsolatedSite
from support.site import policy

pytestmark = pytest.mark.agents


class GatewaySite(IsolatedSite):
    def serve_always(self, cli, status, body, content_type="application/json"):
        """Give the CLI a gateway that answers every request alike."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers.get("content-length", 0)))
                self.send_response(status)
                self.send_header("content-type", content_type)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        server = self._cleanup.enter_context(ThreadingHTTPServer(None, Handler, bind_and_activate=False))
        server.socket.close()
        server.socket = self._namespace.listener()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._cleanup.callback(server.shutdown)
        self.point(cli, f"http://127.0.0.1:{server.socket.getsockname()[1]}")


@pytest.fixture
def site(tmp_path):
    with GatewaySite(tmp_path / "isolated") as site:
        yield site


def benched(site):
    return [each["adapter"] for each in site.json("status")["elements"] if each["state"] != "up"]


@pytest.mark.parametrize(
    ("cli", "status"), [("claude", 403), ("claude", 500), ("codex", 403), ("copilot", 403), ("pi", 403)]
)
def test_a_prompt_that_the_gateway_refuses_goes_to_nobody_else(site, cli, status):
    site.serve_always(cli, status, json.dumps({"error": {"message": "Stopped by a DLP rule: a card number"}}))
    site.write_chain(cli, SPARE)
    job = site.job()
    assert (job.exit_code, job.classes, site.launches(), benched(site)) == (1, ["task_failed"], [], [])


def test_claude_code_retries_a_daily_limit_as_if_it_were_a_throttle(site):
    site.serve_always("claude", 429, json.dumps({"message": "Too many tokens per day, please wait."}))
    site.write_chain("claude", SPARE)
    assert site.job().classes == ["quota_exhausted", "ok"]


@pytest.mark.parametrize(("objects", "expected"), [("true", "task_failed"), ("grep -q 'hook_active\":false'", "ok")])
def test_a_stop_hook_that_is_never_content_leaves_the_job_undone(site, objects, expected):
    site.serve("claude", [CLIS["claude"].write("a.txt", "a"), *[Say("All done.")] * 20])
    hook = site.script(site.root / "hook", f"""if {objects}; then echo '{{"decision":"block","reason":"No"}}'; fi""")
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": hook}]}]}
    (site.home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    site.write_chain("claude", SPARE)
    assert site.job().classes == [expected]


def test_claude_code_that_tires_of_waiting_for_a_subagent_has_not_finished(site):
    task = {"description": "Look", "prompt": "SUBTASK", "subagent_type": "general-purpose", "run_in_background": True}
    subagent = Branch(lambda request: request.mentions("SUBTASK") and not request.mentions(PROMPT), [Hang()])
    site.serve("claude", [Call("Agent", task), Say("Waiting.")], subagent)
    site.env["CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS"] = "500"
    site.write_chain("claude", SPARE)
    assert (site.job().classes, benched(site)) == (["task_failed", "ok"], [])


def test_pi_moves_on_from_no_reply_and_from_another_model(site):
    site.serve("pi", [CLIS["pi"].read("bernstein.yaml"), Say(""), Say("Done.")])
    chain = [ELEMENTS["pi"], "pi/anthropic/claude-opus", f"{SPARE}/any"]
    site.write_policy(policy({"developer": chain}, adapters={SPARE: {"args": []}}))
    job = site.job()
    assert (job.classes, benched(site)) == (["task_failed", "model_unavailable", "ok"], [])
    assert any("and not anthropic/claude-opus" in line for _, line in job.progress)


def test_qwen_code_goes_on_in_a_fresh_session_after_its_cap(site):
    fills_it = replace(CLIS["qwen"].write(str(site.project / "a.txt"), "a"), tokens=Tokens(input=70_000))
    site.serve("qwen", [fills_it, Say("Done.")])
    settings = site.home / ".qwen/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"model": {"sessionTokenLimit": 60_000}}))
    site.write_chain("qwen")
    job = site.job()
    assert (job.classes, job.result["answer"]) == (["task_failed", "ok"], "Done.")


def test_gemini_counts_its_thinking(site):
    reply = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}]}
    usage = {"promptTokenCount": 900, "candidatesTokenCount": 5, "thoughtsTokenCount": 300, "totalTokenCount": 1205}
    site.serve_always("gemini", 200, f"data: {json.dumps(reply | {'usageMetadata': usage})}\n\n", "text/event-stream")
    site.write_chain("gemini")
    assert site.job().result["usage"]["output_tokens"] == 305
