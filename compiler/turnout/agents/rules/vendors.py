"""How each API vendor words its errors. A CLI's module lists the vendors that it can talk to.

The first rule that matches wins, and those of `common.COMMON` come after all of these.
"""

from turnout.agents.failures import (
    AUTH,
    MODEL,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    UNREACHABLE,
)
from turnout.agents.rules import rules

# fmt: off
ANTHROPIC = [
    *rules(RATE_LIMITED, {
        r"(not your usage limit|temporarily limiting)":
            "Server is temporarily limiting requests (not your usage limit)",
    }),
    *rules(QUOTA, {
        r"(opus|sonnet|haiku|fable)( [\d.]+)?( \w+)? (limit|quota|usage)": "You've hit your Opus limit",
        r"(credits|extra usage) (is |are )?required for": "Usage credits required for 1M context",
    }, MODEL),
    *rules(QUOTA, {
        r"credit balance": "Your credit balance is too low to access the Anthropic API.",
        r"draw from your extra usage": "Third-party apps now draw from your extra usage, not your plan limits.",
    }),
    *rules(AUTH, {
        r"only authorized for use with": "This credential is only authorized for use with Claude Code",
        r"request not allowed": "Request not allowed",
        r"updated our consumer terms": "We've updated our Consumer Terms and Privacy Policy.",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"^(error: )?model: \S+$": "model: claude-sonnet-4-6",
        r"not_found_error": '{"type":"not_found_error","message":"Claude Fable 5 is not available."}',
    }),
    *rules(TASK_FAILED, {
        r"tool use concurrency": "400 due to tool use concurrency issues.",
    }),
]

OPENAI = [
    *rules(TASK_FAILED, {
        r"invalid prompt": "Invalid prompt: we've limited access to this content for safety reasons.",
        r"item with id": "Item with id 'rs_68b9' not found. Items are not persisted when `store` is set to false.",
    }),
    *rules(QUOTA, {
        r"check your billing": "Your account is not active, please check your billing details on our website.",
        r"with your chatgpt plan, upgrade": "To use Codex with your ChatGPT plan, upgrade to Plus",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"must be verified to": "Your organization must be verified to use the model `o3`.",
        r"deployment for this resource does not exist": "The API deployment for this resource does not exist.",
    }),
    *rules(OVERLOADED, {
        r"error (occurred )?while processing your": "An error occurred while processing your request.",
    }),
]

GOOGLE = [
    *rules(QUOTA, {
        r"daily quota": "You have exhausted your daily quota on this model.",
        r"for metric: .{0,200}limit: 0\b": "Quota exceeded for metric: generate_content_free_tier_requests, limit: 0",
        r"PerDayPerProject": '"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"',
        r"billing to be enabled": "This API method requires billing to be enabled.",
    }),
    # Google words a throttle like a quota. Only the short wait tells them apart.
    *rules(RATE_LIMITED, {
        r"current quota.{0,900}retry (in|after) \d": "You exceeded your current quota. Please retry in 30.6s.",
        r"quota will reset after ([0-4]m)?[\d.]+m?s": "Your quota will reset after 5s.",
        r"resource[ _](has been )?exhausted(?!.{0,900}quota will reset)":
            "Resource has been exhausted (e.g. check quota).",
        r"quota exceeded for \S{1,80}requests_per_":
            "Quota exceeded for aiplatform.googleapis.com/online_prediction_requests_per_base_model",
    }),
    *rules(AUTH, {
        r"location is not supported": "User location is not supported for the API use.",
        r"has not been used in project": "Cloud Code Private API has not been used in project fluted-text-jllrg before",
        r"permission denied(: consumer| on resource)": "Permission denied on resource project default.",
        r"caller does not have permission": "The caller does not have permission",
        r"invalid_grant": '{"error":"invalid_grant","error_description":"reauth related error (invalid_rapt)"}',
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"requested entity was not found": "Requested entity was not found.",
        r"not allowed to use publisher model": "Project `project1` is not allowed to use Publisher Model",
    }),
    *rules(UNREACHABLE, {
        r"incomplete json segment": "[API Error: Incomplete JSON segment at the end]",
        r"API Error: Unexpected (token|end of json)": "[API Error: Unexpected token 'D', \"[DONE]\" is not valid JSON]",
    }),
]

ALIBABA = [
    *rules(QUOTA, {
        r"\b(hour|week|month|free) allocated quota": "hour allocated quota exceeded.",
        r"account is in good standing": "Access denied, please make sure your account is in good standing.",
        r"arrearage": '{"code":"Arrearage"}',
        r"free tier~exhausted": "The free tier of the model has been exhausted.",
    }),
    # Alibaba words its limit on tokens per minute like a spent quota, sometimes in exactly OpenAI's words.
    *rules(RATE_LIMITED, {
        r"error-code#token-limit": "For details, see: https://help.aliyun.com/zh/model-studio/error-code#token-limit",
        r"allocated quota exceeded": "Allocated quota exceeded, please increase your quota limit.",
        r"exceeded your request limit": "You have exceeded your request limit.",
        r"rate increased too quickly": "Request rate increased too quickly.",
    }),
    *rules(TASK_FAILED, {
        r"range of input length": "InternalError.Algo.InvalidParameter: Range of input length should be [1, 204800]",
    }, overflowed=True),
    *rules(TASK_FAILED, {
        r"repetitive tool calls": "Repetitive tool calls detected in the conversation history.",
    }),
]

AMAZON = [
    *rules(QUOTA, {
        r"too many (tokens|requests) per day": "Too many tokens per day, please wait before trying again.",
    }, MODEL),
    *rules(RATE_LIMITED, {
        r"too many tokens, please wait": "Too many tokens, please wait before trying again.",
    }),
    *rules(AUTH, {
        r"signature (has )?expired": "Amazon Bedrock rejected the request because its AWS signature has expired.",
        r"security token~(invalid|expired)": "The security token included in the request is invalid.",
        r"ExpiredToken": "ExpiredTokenException",
        r"sso session~(expired|invalid)": "The SSO session associated with this profile has expired.",
        r"aws sso login": "To refresh this SSO session run aws sso login with the corresponding profile.",
        r"signature we calculated": "The request signature we calculated does not match",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"on-demand throughput isn't supported":
            "anthropic.claude-sonnet-4-20250514-v1:0 with on-demand throughput isn’t supported.",
        r"use case details have not": "Model use case details have not been submitted for this account.",
    }),
]

# Gateways, and vendors that copy another's API. Any CLI may be pointed at one of these.
COMPATIBLE = [
    *rules(RATE_LIMITED, {
        r"request frequency has been limited": "the Fair Usage Policy, and your request frequency has been limited.",
        r"reduce (concurrency|frequency)": "High concurrency usage of this API, please reduce concurrency",
        r"(are|is) cooling down": "are cooling down via provider antigravity",
        r"(速率限制|请求频率|并发请求)": "您的账户已达到速率限制",
    }),
    *rules(QUOTA, {
        r"exceeded ?budget( for|:)": "LiteLLM User: engineer-1, exceeded budget for model=claude-opus-4-8",
        r"(account budget|budget has been) exceeded":
            "Budget has been exceeded! Current cost: 26.075, Max budget: 0.25",
        r"key limit exceeded": "Key limit exceeded. Manage it using https://openrouter.ai/keys",
        r"key with a higher": "visit https://openrouter.ai/settings/keys and create a key with a higher monthly limit",
        r"(余额|额度|配额)已?(不足|用尽|用完|耗尽)": "余额不足或无可用资源包,请充值。",
        r"(欠费|套餐已到期|预扣费)": "您的账户已欠费",
        r"使用量?上限": "已达到 5 小时的使用上限。",
        r"pre[-_]consumed?[ _](token_)?quota": "chat pre-consumed quota failed",
    }),
    *rules(AUTH, {
        r"access terminated": "Access terminated. Review our Community Guidelines",
        r"verify your membership": "unable to verify your membership benefits",
        r"(无效的?令牌|令牌已过期)": "该令牌已过期",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"no (endpoints|allowed providers) (found|(are )?available)": "No endpoints found that support tool use.",
        r"(no available channels? for model|无可用渠道|无权(访问|使用)模型)": "No available channel for model",
        r"--enable-auto-tool-choice": "--enable-auto-tool-choice and --tool-call-parser to be set",
        r"not found the model": "Not found the model kimi-for-coding or Permission denied",
        r"promotion has ended": "Free promotion has ended for",
        r"period of this model (has )?ended": "The free period of this model ended.",
        r"is required for this model\. please enable":
            "Data collection is required for this model. Please enable data collection to use this model",
        r"model requires (a subscription|more system memory)": "this model requires a subscription, upgrade for access",
    }),
    # These come with status 429, but waiting will not help.
    *rules(MODEL_UNAVAILABLE, {
        r"plan (does )?not (yet )?(include|support) (access|model)":
            "Your current subscription plan does not yet include access to glm-5",
    }, decisive=True),
    *rules(OVERLOADED, {
        r"no available (accounts|keys|channel)": "No available accounts: no available accounts",
        r"(负载已饱和|负载较高|访问量过大|暂时不可用)": "当前分组上游负载已饱和",
        r"runner (process )?has (unexpectedly stopped|terminated)":
            "llama runner process has terminated: exit status 2",
    }),
    *rules(UNREACHABLE, {
        r"blocked by cloudflare": "Access blocked by Cloudflare.",
        r"<title>(just a moment|attention required)": "<title>Just a moment...</title>",
    }),
]
# fmt: on

ALL = [*ALIBABA, *GOOGLE, *ANTHROPIC, *OPENAI, *AMAZON, *COMPATIBLE]
