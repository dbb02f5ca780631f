"""Tell the technical sense of a built-in keyword from its everyday sense.

"Harden the security of this endpoint" requires a capable model. "I forgot my security question"
and "the building is closed" do not. A keyword counts unless there is evidence for the everyday
sense, because a model that is too weak is the worse error. The patterns are compiled on first use.
"""

import re

# These forms do not count in a task that has an everyday term and no technical term.
_AMBIGUOUS_FORM = "security|building|reviews|designed|(?:design|architect|architecture)s?"
# These forms are more common in their everyday sense, so they count only with a technical term.
_EVERYDAY_FORM = "(?:in)?secur(?:e[ds]?|ing)|vulnerable"
# Forms that are never a keyword, although the rules of inflection produce them.
_UNRELATED_FORMS = frozenset({"securities", "buildings", "creation", "creations"})
# A keyword within one of these phrases never counts.
_EVERYDAY_PHRASES = (
    r"security (?:question|answer|code|deposit|guard|camera|number|pin|word|line|gate|desk|tag"
    r"|badge|council|clearance|blanket|officer|reason|purpose)"
    r"|(?:social|job|airport|food|national|homeland|financial|home) security"
    r"|(?:interior|graphic|fashion|floral|tattoo) design"
    r"|prov(?:e|ing) (?:my|your|who|that i\b|i\b)"
    r"|\b(?:the|an?|this|that|my|our|which|\w+est|office) building\b"
)
_EVERYDAY_TERMS = r"""\b(?:
    forg[eo]t | forgotten | locked\ out | airport | flight | passport | luggage | hotel | restaurant
    | apartment | landlord | rent | house | kitchen | bedroom | garden | furniture
    | wedding | dress | shirt | logo | poster | card | bank | pension | insurance | refund | concert
    | museum | church | cathedral | temple | palace | tower | century | ancient | gothic | movie
)s?\b"""
_TECHNICAL_TERMS = r"""\b(?:
    algorithm | apis?\b | apps?\b | application | assess | attack | audit | auth(?!or\b) | aws
    | backend | breach | bugs?\b | cach(?:e|ing) | class(?:es)?\b | clis?\b | cloud | cluster
    | code | compiler | component | config | container | cookie | credential | crypto | cve | data
    | dependenc | deploy | distributed | docker | encrypt | endpoint | evaluat | exploit | feature
    | firewall | flaw | flow | framework | frontend | function | handler | harden | holes?\b | http
    | implement | improv | infra | injection | interface | issue | jwt | kubernetes | leak | librar
    | microservice | module | monolith | network | oauth | parser | patch | pattern | permission
    | pipeline | platform | plugin | polic(?:y|ies) | protocol | quer(?:y|ies) | queue | repos?\b
    | repositor | review\b | risk | scal(?:e|ab|ing) | schema | script | server | service | session
    | sql | stor(?:age|ing) | system | test | tls | token | trade-?off | weakness | web | xss
    | implication | software
)"""


def has_technical_sense(text: str, match: re.Match[str]) -> bool:
    """Return whether `match`, a form of a built-in keyword in lower-case `text`, counts."""
    form = match[0]
    if form in _UNRELATED_FORMS:
        return False
    if re.fullmatch(_EVERYDAY_FORM, form):
        return bool(re.search(_TECHNICAL_TERMS, text, re.VERBOSE))
    is_ambiguous = re.fullmatch(_AMBIGUOUS_FORM, form)
    if not is_ambiguous and not form.startswith("prov"):
        return True
    phrases = re.finditer(_EVERYDAY_PHRASES, text)
    if any(phrase.start() <= match.start() < phrase.end() for phrase in phrases):
        return False
    return bool(
        not is_ambiguous
        or not re.search(_EVERYDAY_TERMS, text, re.VERBOSE)
        or re.search(_TECHNICAL_TERMS, text, re.VERBOSE)
    )
