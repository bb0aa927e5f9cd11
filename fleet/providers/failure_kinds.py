"""Whose fault an error is: the request's, the route's or the account's.

The status alone does not tell: exhausted credit arrives as 400, 402 or 429, a firewall's objection to one
row as 403, and an error inside a stream as 200. So an error's own codes and words are read first.
A refusal that could be about either the request or the key is `denied`, and the fleet finds out which.
"""

import re
from collections.abc import Sequence

from fleet.providers.protocol import FailureKind, kind_of_status

# The first that matches any of an error's codes decides, so the particular come before the general.
_BY_CODE: dict[FailureKind, str] = {
    "no_credit": r"""
        .*spend_limit.* | insufficient_(quota|balance|user_quota) | credit_balance_exhausted
        | billing_(error|not_active|hard_limit_reached|disabled) | linked_.*billing.* | budget_exceeded
        | exceeded_current_quota_error | arrearage
    """,
    "bad_request": r"""
        organization_(media_urls|url_fetch)_disabled | context_length_exceeded | exceed_context_size_error
        | request_too_large | content_filter | .*_policy(_violation)? | responsibleaipolicyviolation
        | data_residency_mismatch | invalid_prompt | (.*_)?image(_.*)? | validationexception
    """,
    "denied": r"(key|team|user|org)_model_access_denied | accessdeniedexception",
    "bad_key": r"""
        authentication_error | invalid_api_key | api_key_invalid | expired_key | unauthenticated
        | expiredtoken(exception)? | unrecognizedclientexception | invalidsignatureexception
        | organization_(on_hold|deactivated|restricted) | account_deactivated | access_terminated
        | cmek_(key_disabled|key_network_blocked|not_approved) | claude_code_key_creator_not_member
        | service_disabled | consumer_suspended
    """,
    "throttled": r"""
        rate_limit_(error|exceeded) | slow_down | too_many_requests | throttling(_error|exception)
        | resource_exhausted | servicequotaexceededexception
    """,
    "overloaded": r"overloaded_error | modelnotreadyexception | model(stream)?errorexception",
}
# Matched at the start, since an error may go on to quote the request, and a job must not be able to pause a key.
_BY_WORDS: dict[FailureKind, str] = {
    "no_credit": (
        r"Your credit balance is too low|You have reached your specified .*usage limits"
        r"|Budget has been exceeded|ExceededBudget(?!: End User)|Key limit exceeded|Insufficient (credits|Balance)"
    ),
    "bad_key": (
        r"API key not valid|API key expired|Please pass a valid API key|Incorrect API key provided"
        r"|(This|Your) organization has been (disabled|restricted)|The security token included in the request"
        r"|Access denied due to (invalid subscription key|Virtual Network)"
        r"|User location is not supported|Gemini API free tier is not available"
    ),
    "bad_request": (
        r"Request too large"  # a 429 that no wait can cure
        r"|\S+ requires moderation"  # a 403 about one input
        r"|(the request exceeds the available|input \(\d+ tokens\) is larger than the max) context size"
        r"|(the )?input length exceeds (the|maximum) context length|This model's maximum context length"
        r"|prompt is too long|Input is too long|Output blocked by content filtering"
    ),
    "denied": (  # under a 401 or a 402, though another request may pass
        r"This request requires|Prompt tokens limit exceeded|ExceededBudget: End User"
        r"|(?i:(API )?(key|team|user) not allowed to access model)|You have insufficient permissions"
    ),
    "overloaded": r"All connection attempts failed",  # a 401 from a gateway that cannot reach its list of keys
}
# What gateways put before a provider's error: the names of exceptions and of the provider, and its status.
PREAMBLE = r"(?:(?:litellm\.)?\w+ ?(?:Error|Exception)(?:[:,]| -)\s+|Error code: \d{3} - )*"
_CODES = {kind: re.compile(codes, re.VERBOSE | re.IGNORECASE) for kind, codes in _BY_CODE.items()}
_WORDS = {kind: re.compile(f"{PREAMBLE}(?:{words})") for kind, words in _BY_WORDS.items()}
_FAULTY_REQUEST = re.compile(r"invalid_|context_length|not_found|bad_?request", re.IGNORECASE)


def kind_of_error(status: int, codes: Sequence[str], words: Sequence[str]) -> FailureKind:
    return _named(codes, words) or kind_of_status(status if status >= 300 else _implied_status(codes))


def _named(codes: Sequence[str], words: Sequence[str]) -> FailureKind | None:
    by_words = (kind for kind, pattern in _WORDS.items() if any(map(pattern.match, words)))
    by_code = (kind for kind, pattern in _CODES.items() if any(map(pattern.fullmatch, codes)))
    return next(by_words, None) or next(by_code, None)


def _implied_status(codes: Sequence[str]) -> int:
    """Of an error inside a reply. Gateways put the status that they would have sent in the code."""
    is_faulty = any(map(_FAULTY_REQUEST.match, codes))
    return next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 400 if is_faulty else 500)
