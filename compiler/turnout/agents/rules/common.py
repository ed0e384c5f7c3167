"""Rules for error messages that mean the same from any vendor, runtime or argument parser. The first match wins."""

from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    TIMEOUT,
    UNREACHABLE,
)
from turnout.agents.rules import rules

# fmt: off
# --- Errors that blame the request and not the provider. None benches an element ---

_STOPPED = r"(?<![a-z])(block(ed|s)?|reject(ed)?|refused?|denied|violat\w{1,5}|prohibited|stopped|prevented|triggered)"
_FOUND = r"(?<![a-z])(detected|found|contains?|containing|match(ed|es)?|flagged)"
_GUARDS = (
    r"(guard[ _-]?rails?|model[ _-]?armor|(prompt|llama|llm|ai)[ _-]?(guard|shield|firewall|defense)|prisma airs"
    r"|zscaler|netskope|forcepoint|purview|lakera|presidio|nightfall|content[ _](safety|inspection|scan\w{0,4}))"
)
_SECRETS = (
    r"((?<![a-z])(pii|phi|ssn)(?![a-z])|personal(ly identifiable)? (data|information)|credit[ _]card number"
    r"|(sensitive|confidential|classified|proprietary|customer|restricted)[ _](data|info)|prompt[ _]injection"
    r"|jailbreak|(banned|blocked|forbidden|denied)[ _](key)?(word|topic|phrase|term|entity))"
)
_CONTENT = r"\b(prompt|request|message|content|input|output|response|upload)s?\b"
# A guard or a policy may also turn away a caller or a model, whatever the content. Another element may then serve.
_OF_NO_CALLER = (
    r"^(?!.*(\b(ip|ips|region|country|location|certificate)\b(?![\"':=])|not authori[sz]ed to perform|no endpoints"
    r"|\bmodel\b~not (allowed|permitted|approved)|rate.?limit(ed| exceeded| reached))).*?"
)
# Refusals of the content, by a model or a gateway. Gateways send them under any status, so they are decisive: a missed
# refusal would be taken to another vendor.
_REFUSED = rules(TASK_FAILED, {
    r"content[_ ]?(filter|moderat|(management |safety )?polic)": "Output blocked by content filtering policy",
    r"(?<!fair )usage (polic|guideline)": "Content violates usage guidelines.",
    r"policy[ _]violation": "This request was blocked due to a misalignment policy violation.",
    r"\b(was|been|safeguards|measures that) flagged": "This request has been flagged for possible cybersecurity risk.",
    r"(inappropriate|sensitive|prohibited|unsafe|harmful)[ _]?(content|word)": "input contains sensitive words",
    r"\b(blocked|rejected|refused|filtered)~\b(safety|moderation|guardrails?)\b":
        "The model response was blocked due to safety settings.",
    r"\b(prompt|content)[ _](was |is )?blocked": "prompt_blocked",
    r"data_?inspection_?failed": "InternalError.Algo.DataInspectionFailed",
    r"new_sensitive": "output new_sensitive (1027)",
    r"content exists risk": "Content Exists Risk",
    r"considered high risk": "The request was rejected because it was considered high risk",
    r"(?<![a-z])(dlp|data[ _-](loss|leak(age)?|exfiltration))(?![a-z.])": "Request blocked by DLP policy",
    r"guardrail[ _]?(interven|raised)": "GuardrailRaisedException",
    r"hooks_failed": '{"type":"hooks_failed"}',
    r"ResponsibleAIPolicy": '{"code":"ResponsibleAIPolicyViolation"}',
    rf"{_OF_NO_CALLER}({_STOPPED}.{{0,200}}{_GUARDS}|{_GUARDS}.{{0,200}}"
    rf"({_STOPPED}|detected|flagged|checks? .{{0,30}}failed))": "Violated guardrail policy",
    rf"({_STOPPED}|{_FOUND})~{_SECRETS}": "The request contains sensitive data",
    rf"{_SECRETS}~({_STOPPED}|{_FOUND}|not (allowed|permitted))": "PII detected",
    r"\b(secret|credential|password|private key)s? (was |were )?detected": "Secret detected in the prompt",
    rf"{_CONTENT} (contains?|includes?|appears to contain) (an? )?(\w{{1,12}} )?(secret|credential|password)s?\b":
        "The prompt contains a secret",
    rf"{_OF_NO_CALLER}{_CONTENT}~{_STOPPED}~\b(security|compliance|privacy|data( \w{{1,12}})?|acceptable use|ai use)"
    r" (polic|rule|configuration|filter)": "Response blocked due to security configurations",
    r"\bprompt\b~\b(blocked|rejected|denied|violates)\b~\bpolic(y|ies)": "This prompt was denied by company policy",
    r"(敏感|违规)(内容|词|信息)": "系统检测到输入或生成内容可能包含不安全或敏感内容",
}, decisive=True, refused=True)

_TOO_LONG = rules(TASK_FAILED, {
    r"(prompt|input|conversation|context|session|messages?)( length)?( is| are)? too (long|large)":
        "Prompt is too long",
    r"(request|payload)( entity| body)?( is)?[ _]too[ _]large": "Request too large (max 32MB).",
    r"context[ _]?(window|length|size|limit|overflow)":
        "Your input exceeds the context window of this model.",
    r"(token count|\binput|\b(message|request|content)[ _](size|length))~exceed(s|ed)?[ _]"
    r"(the )?(model's |configured |allowed )?(max|limit|threshold|\d)":
        "The input token count (1214290) exceeds the maximum",
    r"(exceed(s|ed)?|maximum) (the )?(model('s)? )?(maximum )?(allowed )?(number of )?"
    r"(token limit(?!~(day|daily|month|plan))|prompt length|input (length|tokens))":
        "Your request exceeded model token limit",
    r"more than max tokens": "tokens in request more than max tokens allowed",
    r"reduce the length of": "Please reduce the length of the messages or completion",
    r"session token limit": "Session token limit exceeded: 70211 tokens > 64000 limit.",
    r"(prompt |上下文|输入)(长度)?(超长|过长|超出|超过)": "Prompt 超长",
}, overflowed=True)
_AT_A_LIMIT = rules(TASK_FAILED, {
    r"max(imum)?[_ ](number of )?(session )?turns": "Reached maximum number of turns (40)",
    r"(reason: |^)max_output_tokens": "Incomplete response returned, reason: max_output_tokens",
    r"disk quota": "Disk quota exceeded",
})
# Throttles and quotas are worded like this too, so these come after their rules.
_PROBABLY_TOO_LONG = rules(TASK_FAILED, {
    r"(too many (input )?tokens|token limit exceeded)": "too many input tokens",
}, overflowed=True)

_MEDIA = r"(images?(_url)?|vision|pdfs?|audio|video|multi-?modal|vlm|(mime|media|file)[ _]?type)"
_BAD_ATTACHMENT = [
    # The model exists and works, even if the error has status 404 or 503.
    *rules(TASK_FAILED, {
        rf"\b(not|n't|that) (support|accept|a) {_MEDIA}\b": "No endpoints found that support image input",
        rf"(?<![\w-]){_MEDIA} (input|content|url)s? (is|are) (not (currently )?(supported|enabled)|unsupported)":
            "image URLs are not currently supported",
    }, decisive=True),
    *rules(TASK_FAILED, {
        rf"(invalid|unsupported|valid|process|decode)( input)?[ _]{_MEDIA}": "Unsupported MIME type: image/jpg",
        rf"(?<![\w-]){_MEDIA}(?![\w-])~(too (large|small)|exceed|not (be )?(valid|meet|process|match|supported))":
            "image exceeds 5 MB",
        r"图片.{0,10}(错误|失败|过大)": "图片输入格式/解析错误",
    }),
]

# The CLI built a request that this server rejects. Another CLI builds its own and may succeed, so these have no class.
# Matching them here stops a later rule, or the status, from benching the element.
_MALFORMED = rules(None, {
    r"\b(messages|tools|contents|input|system)(\.|\.?\[)\d{1,5}\b":
        "messages.19: The final block in an assistant message cannot be `thinking`.",
    r"\btool[ _](use|call|result|output)s?(_?ids?)?\b~\b(must|without|found|corresponding|preceding|history)\b":
        "No tool output found for function call call_Zyy2Z9PgYUZUZ01B7iKppSkS.",
    r"function[ ._](response|arguments|call turn)": "function call turn comes immediately after a user turn",
    r"(thought_signature|encrypted[ _]content|reasoning_content|thinking`? blocks?)":
        "Function call is missing a thought_signature in functionCall parts.",
    r"(must (be non-|not be )|cannot be )empty": "text content blocks must be non-empty",
    r"(invalid|unsupported|unknown|missing required)[ _]?(value|param(eter)?|schema|field)s?\b"
        r"(?!.{0,30}\b(model|key)\b)":
        "Unsupported parameter: safety_identifier",
    r"(request body is not valid|invalid) json(?! response)": "The request body is not valid JSON: no low surrogate",
    r"(convert_request_failed|failed to (parse|marshal) request)": "failed to marshal request body to JSON",
    r"\binput should be ": "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024",
    r"does not support assistant message prefill": "This model does not support assistant message prefill",
})

# --- Errors of the program or the provider ---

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
    *_REFUSED,
    *_TOO_LONG,
    *_AT_A_LIMIT,
    *_BAD_ATTACHMENT,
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
    *_MALFORMED,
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
    *_PROBABLY_TOO_LONG,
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
