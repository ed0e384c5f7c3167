"""Rules for errors, from any vendor, that blame the request and not the provider. None benches an element."""

from turnout.agents.failures import TASK_FAILED
from turnout.agents.rules import rules

# fmt: off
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
REFUSED = rules(TASK_FAILED, {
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

TOO_LONG = rules(TASK_FAILED, {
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
AT_A_LIMIT = rules(TASK_FAILED, {
    r"max(imum)?[_ ](number of )?(session )?turns": "Reached maximum number of turns (40)",
    r"(reason: |^)max_output_tokens": "Incomplete response returned, reason: max_output_tokens",
    r"disk quota": "Disk quota exceeded",
})
# Throttles and quotas are worded like this too, so these come after their rules.
PROBABLY_TOO_LONG = rules(TASK_FAILED, {
    r"(too many (input )?tokens|token limit exceeded)": "too many input tokens",
}, overflowed=True)

_MEDIA = r"(images?(_url)?|vision|pdfs?|audio|video|multi-?modal|vlm|(mime|media|file)[ _]?type)"
BAD_ATTACHMENT = [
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
MALFORMED = rules(None, {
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
# fmt: on
