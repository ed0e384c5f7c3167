"""Rules for error messages that mean the same from any vendor, runtime or argument parser. The first match wins."""

from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TIMEOUT,
    UNREACHABLE,
)
from turnout.agents.rules import rules
from turnout.agents.rules.task import AT_A_LIMIT, BAD_ATTACHMENT, MALFORMED, PROBABLY_TOO_LONG, REFUSED, TOO_LONG

# fmt: off
# These two lists are also tried on earlier lines of stderr, as a help text or a stack trace may follow the error.
REJECTED_FLAG = rules(LAUNCH_FAILED, {
    r"(unexpected|unknown|unrecogni[sz]ed) (argument|option|flag|subcommand)s? ?[:'\"`-]": "unknown option '--nope'",
    r"^error: (invalid value|option|the argument) '": "error: the argument '--sandbox <SANDBOX_MODE>' cannot be used",
    r"^usage: ": "Usage: codex exec [OPTIONS] [PROMPT]",
})
BROKEN_INSTALL = rules(LAUNCH_FAILED, {
    r"env: .{1,40}: no such file": "/usr/bin/env: 'node': No such file or directory",
    r"cannot find (module|package) ": "Error: Cannot find module './yoga.wasm'",
    r"missing optional dependency": "Error: Missing optional dependency @openai/codex-linux-x64",
    r"GLIBC_[\d.]+' not found": "/lib/x86_64-linux-gnu/libc.so.6: version `GLIBC_2.39' not found",
    r"error while loading shared libraries": "node: error while loading shared libraries: libatomic.so.1",
})

COMMON = [
    # A banned account is reported under any status, and may cite the same usage policy as a content refusal.
    *rules(AUTH, {
        r"(organi[sz]ation|account|workspace|project|service|your access) (has been|was|is)( \w{1,12}ly)? "
        r"(disabled|suspended|deactivated|locked|inactive|on hold|banned|terminated|flagged|denied)"
        r"(?!~(balance|billing|payment|spend))": "Your access was terminated due to violation of our policies",
        r"(disabled|suspended|banned)~for violat": "disabled in this account for violation of Terms of Service.",
        r"(deactivated_workspace|account_deactivated)": '{"detail":{"code":"deactivated_workspace"}}',
    }, decisive=True),
    # No wait would let this request through, and smaller ones are not held up.
    *rules(RATE_LIMITED, {
        r"request too large~per[ _-]?(min|hour|day)": "Request too large for gpt-5 on tokens per min (TPM)",
    }, private=True),
    *rules(RATE_LIMITED, {
        r"per[ _-]?min(ute)?(?![a-z])(?!.{0,900}per ?day)": "on tokens per minute (TPM): Limit 6000, Requested 12328",
    }),
    *REFUSED,
    *TOO_LONG,
    *AT_A_LIMIT,
    *BAD_ATTACHMENT,
    *REJECTED_FLAG,
    *rules(LAUNCH_FAILED, {
        r"invalid configuration": "Invalid configuration in /home/user/.gemini/settings.json",
        r"error loading config": "Error loading config.toml: string values must be quoted",
    }),
    # One bad reply says nothing of the replies that other jobs would get.
    *rules(OVERLOADED, {
        r"(model|provider) returned (an empty|no) (response|reply|output)": "The model returned an empty response",
        r"(malformed|unexpected)[ _](function|tool)[ _]call": "Model stream ended with malformed function call.",
    }, private=True),
    *rules(UNREACHABLE, {
        r"stream was invalid": "Model stream was invalid or completed without valid content.",
        r"model stream ended with(out| an invalid)": "Model stream ended without a finish reason.",
    }, private=True),
    *MALFORMED,
    *rules(QUOTA, {
        r"(insufficient|not enough)[_ ](\w{1,12}[_ ]){0,3}(quota|credits?|balance|funds)": "Insufficient account funds",
        r"\b(quota|credits?|balance|funds|allowance) (is |are )?(insufficient|not enough|too low)":
            "user quota is not enough",
        r"billing_(error|hard_limit)": '{"type":"billing_error"}',
        r"\b(hit|reached|exceeded) (your|today's|the limit of) (?!.{0,30}(rate|concurren\w{1,2}) limit)"
        r"[\w .'-]{0,50}(limit|cap\b|quota)":
            "You've hit your limit",
        r"out of [\w ]{0,20}(usage|credits|quota|premium requests)":
            "Your workspace is out of credits. Add credits to continue.",
        r"\b(more|no|any|requires( usage)?) (credits|quota)": "You have no credits remaining.",
        r"(credits?|balance|allowance) (is |are |ha(s|ve) been )?(depleted|exhausted|exceeded|required|used up)":
            "Your prepayment credits are depleted.",
        r"(used (up|all)|depleted)( \w{1,12}){0,4} (credits|points|quota|allowance|balance)":
            "You've used up your points!",
        r"payment[ _](required|instrument|method)": "Payment Required",
        r"(account|invoice|payment|balance)~(overdue|past due|unpaid|in arrears)": "Account invoice is overdue",
        r"(plan|package|subscription|trial|free period)( \w{1,12}){0,3} (expired|ended)":
            "Your GLM Coding Plan package has expired",
        r"(spend(ing)?|credit|billing( hard)?)[ _]?(limit|cap\b)": "Your API project has reached its spend limit.",
        r"(hour|daily|weekly|monthly|session) (\w{1,12} )?(limit|cap)\b~(reached|exceeded|exhausted)":
            "5-hour limit reached",
        r"(reached|exceeded|exhausted)~\b(daily|weekly|monthly) (\w{1,12} ){0,2}(limit|quota|cap\b)":
            "Number of request tokens has exceeded your daily rate limit",
        r"usage[ _]?(limit|exceeded|quota)": "Free usage exceeded, subscribe to Go",
        r"quota[ _](has been |is )?(exceeded|exhausted|reached)":
            "Quota exceeded. Check your plan and billing details.",
        r"exhausted your": "You have exhausted your capacity on this model.",
        r"exceeded current quota": "exceeded current quota, please check your plan and billing details",
        r"(limit|tokens|requests)~per[ -]day": "Rate limit exceeded: free-models-per-day.",
        r"\b[rt]pd (rate )?limit": "request reached organization TPD rate limit, current: 1526210, limit: 1500000",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"access to (the |this )?model": "You don't have access to the model",
        r"model access (is )?denied": "Model access denied.",
        r"not (yet )?available (for|on|with|in) (this|your)( \w{1,12})? (subscription|plan|tier)":
            "The long context beta is not yet available for this subscription.",
    }),
    *rules(AUTH, {
        r"\b(invalid|incorrect|missing|no|expired)[ _](x-)?(api[ _-]?key|bearer|auth)": "invalid x-api-key",
        r"api[ _-]?key[ _]~(not valid|invalid|missing|expired|required|not found|reported|revoked|disabled)":
            "API key not valid.",
        r"not (logged|signed) in": "Not logged in",
        r"(sign|log) ?in again": "Please log out and sign in again.",
        r"re-?authenticate": "Please re-authenticate with the correct type.",
        r"un(authenticated|authori[sz]ed)": "Unauthorized",
        r"authenticat(ion|ing|e)[_ ]?(error|failed|required)": "Gateway OAuth authentication failed",
        r"(error|failed to|unable to) (authenticat|(log|sign) ?in\b)": "Error authenticating: IneligibleTierError",
        r"(oauth|access|refresh|auth(entication)?|bearer|session) token~(expired|revoked|refreshed|invalid)":
            "OAuth token has expired.",
        r"(token refresh failed|(could not|failed to|unable to) refresh~token)": "Token refresh failed: 401",
        r"\b(credentials?|login|session|token|key) (has |have |is |are )?(been )?(expired|revoked)":
            "AWS credentials expired or invalid",
        r"no (active|valid) credentials": "No active credentials for provider: openai",
        r"(could not|failed to|unable to) (load|resolve|locate|find|validate)~credentials":
            "Could not load Google Cloud credentials",
        r"(valid|lack an?)( \w{1,12}){0,3} (licen[sc]e|subscription)":
            "You do not have a valid license of this product.",
        r"(not (available|supported|permitted)|unavailable|blocked|restricted) (in|from|for) (your|this) "
        r"(region|country|location|territory|jurisdiction)": "This service is not available in your region",
        r"account is not (eligible|authori[sz]ed)": "Your account is not authorized to invoke this API operation.",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"failed to load (the )?model": "Failed to load model",
        r"does not work with the specified model": "operation does not work with the specified model",
        r"provider not (found|provided)": "litellm.BadRequestError: LLM Provider NOT provided.",
        r"model[ _]?not[ _]?(found|exist|supported|available)": "Model not found: openrouter/hunter-alpha.",
        r"model (identifier|id|name) is invalid": "The provided model identifier is invalid",
        r"\bmodels?\b~(does not exist|not (found|supported|available|accessible|enabled|allowed))":
            "The model `gpt-5.5` does not exist or you do not have access to it.",
        r"\bmodel\b~(requires a newer|is disabled)": "The 'gpt-5.6-sol' model requires a newer version of Codex.",
        r"\bmodel\b~(deprecated|retired|decommissioned|discontinued|no longer|end of (its )?life)":
            "The model `llama-3.1-70b-versatile` has been decommissioned",
        r"(unknown|invalid|unsupported|not a valid) model\b": "Unsupported model for OpenAI compatibility mode.",
        r"(not support (tool|function)(s\b| use| call)|(tool|function) call(ing)?`? is not supported)":
            "registry.ollama.ai/library/qwen3-coder:latest does not support tools",
    }),
    *rules(OVERLOADED, {
        r"overloaded": "The engine is currently overloaded",
        r"\b(server|system|service|model)s? (is |are )?(too |currently )?busy":
            "System is too busy now. Please try again later.",
        r"\b(at|no) capacity": "Selected model is at capacity.",
        r"capacity (is )?(unavailable|exceeded|limits)": "Flex capacity unavailable.",
    }),
    *rules(RATE_LIMITED, {
        r"(?<!_)rate[ _-]?limit(?!ers?\b)": "API Error: Rate limit reached",
        r"too many requests": "We’re receiving too many requests at the moment.",
        r"throttl": "Requests throttling triggered.",
        r"(concurren(cy|t requests?)|\b[rt]pm) limit": "Concurrency limit exceeded for user, please retry later",
    }),
    *PROBABLY_TOO_LONG,
    *rules(OVERLOADED, {
        r"high (demand|load|traffic|volume)":
            "We’re currently experiencing high demand, which may cause temporary errors.",
        r"no healthy upstream": "no healthy upstream",
        r"\b(internal[ _](server[ _])?|server[ _](had an )?)error": "Internal server error",
        r"(service|server|upstream|provider)s? ?(is |are )?(currently |temporarily )?unavailable":
            "The service is currently unavailable.",
        r"bad gateway": "Bad Gateway",
        r"gateway time-?out": "Gateway Timeout",
    }),
    *rules(TIMEOUT, {
        r"(request|operation|read|headers|response|stream|upstream) (has )?timed out": "The operation timed out.",
        r"(request|headers|body|idle|setup|read|stream|upstream|due to)[ _]?timeout":
            "Stream idle timeout - no chunks received",
        r"deadline[ _](expired|exceeded)": "Deadline expired before operation could complete.",
    }),
    *rules(UNREACHABLE, {
        r"(first|signed|ssl|issuer|unknown) certificate": "unable to verify the first certificate",
        r"certificate (has expired|verif|is not yet valid)": "certificate has expired",
        r"\b(tls|ssl) (handshake|connection|routines)": "tls handshake eof",
        r"\bE(CONN(REFUSED|RESET|ABORTED)|NOTFOUND|AI_AGAIN|(SOCKET)?TIMEDOUT|(HOST|NET)(UNREACH|DOWN)|PROTO)\b":
            "ECONNREFUSED",
        r"UND_ERR_": "terminated (cause: UND_ERR_SOCKET: other side closed)",
        r"connection[ _]?(was )?(forcibly )?(refused|reset|failed|error|closed|timed out|lost|terminat)":
            "Connection reset by server",
        r"failed to fetch\b(?! [\w'])": "Failed to fetch",
        r"fetch failed": "fetch failed sending request",
        r"request to http\S{1,300} failed":
            "request to https://cloudcode-pa.googleapis.com/v1internal:countTokens failed, reason: ",
        r"error sending request": "error sending request for url (https://chatgpt.com/backend-api/codex/responses)",
        r"(unable to|cannot|could not|couldn't) (connect|resolve host)": "Cannot connect to API",
        r"socket (hang up|disconnected|closed)": "socket hang up",
        r"other side closed": "[API Error: terminated (cause: other side closed)]",
        r"typo in the url or port": "Was there a typo in the url or port?",
        r"stream(ing)?[ _](read[ _]error|response failed|interrupted)": "stream_read_error",
        r"premature close": "[API Error: Premature close]",
        r"network[ _](error|is unreachable)": "Provider finish_reason: network_error",
        r'(^|: "?)terminated("|\]?$)': "[API Error: terminated]",
        r"stream ended with(out| an invalid)": "Stream ended without finish_reason",
    }),
]
# fmt: on
