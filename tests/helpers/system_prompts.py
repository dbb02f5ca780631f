"""Generate system prompts from templates, and edits of those templates."""

import itertools
import random
import re
import uuid
from datetime import datetime, timedelta

from cascade.router.system_prompts import learn_system_prompts

ROLE = "You are the support assistant of Example Air. Answer in at most 50 words."
RULES = "Never promise a refund. If the answer is not in the documents, say that you do not know."
TEMPLATES = {
    "constant": f"{ROLE} {RULES}",
    "date": f"{ROLE} Today is {{date}}. {RULES}",
    "request_id": f"Request {{uuid}} at {{time}}.\n{ROLE} {RULES}",
    "name": f"{ROLE} You are talking to {{name}}. {RULES}",
    "context_first": f"{{context}}\n\n{ROLE} {RULES}",
    "context_middle": f"{ROLE}\n\nDocuments:\n{{context}}\n\n{RULES}",
    "context_last": f"{ROLE} {RULES}\n\nDocuments:\n{{context}}",
    "context_inline": f"{ROLE} Use this passage: {{document}} {RULES}",
    "tagged": f"{ROLE}\n<documents>\n{{tagged}}\n</documents>\n{RULES}",
    "profile": f"{ROLE}\nCustomer: {{name}}\nPlan: {{plan}}\nBalance: {{number}} points\n{RULES}",
    "everything": (
        f"{{name}} wrote on {{date}}.\n{ROLE}\nHistory:\n{{document}}\nReply in {{language}} only."
        f"\nDocuments:\n{{context}}\n{RULES}"
    ),
    "chinese": "你是客服助手，请简短回答{name}的问题。\n资料：{context}\n不要承诺退款。",
}
_SYLLABLES = ["ka", "lo", "mi", "ren", "tu", "sa", "vor", "el", "din", "po", "ash", "ne", "bri"]
_COMMON_WORDS = "the of and to a in is that for it with as not you answer if documents".split()  # noqa: SIM905
_WORDS = _COMMON_WORDS + list(map("".join, itertools.product(_SYLLABLES, repeat=3)))
_WORD_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


class PromptGenerator:
    """Fills templates. Documents come from `documents`, or have Zipf-distributed words."""

    def __init__(self, seed, documents=None, day=0):
        self.random = random.Random(seed)
        self._documents = documents
        self._start = datetime(2027, 1, 29) + timedelta(days=day)

    def make_sentence(self):
        count = self.random.randint(5, 14)
        words = self.random.choices(_WORDS, cum_weights=_WORD_WEIGHTS, k=count)
        return " ".join(words).capitalize() + "."

    def make_document(self):
        if self._documents:
            return self.random.choice(self._documents)
        return " ".join(self.make_sentence() for _ in range(self.random.randint(2, 4)))

    def make_prompt(self, template):
        choose = self.random.choice
        time = self._start + timedelta(seconds=self.random.randrange(86_400))
        documents = [self.make_document() for _ in range(self.random.randint(1, 3))]
        return template.format(
            date=f"{time:%A, %B} {time.day}, {time.year}",
            time=time.isoformat(),
            uuid=uuid.UUID(int=self.random.getrandbits(128)),
            name=" ".join(choose(_WORDS[20:]).title() for _ in range(self.random.randint(1, 2))),
            plan=choose(["basic", "plus", "business"]),
            language=choose(["English", "French"]),
            number=self.random.randrange(100_000),
            document=self.make_document(),
            context="\n\n".join(documents),
            tagged="\n".join(f'<doc id="{i}">{text}</doc>' for i, text in enumerate(documents)),
        )

    def make_prompts(self, template, count):
        return [self.make_prompt(template) for _ in range(count)]


def list_edits(template):
    """Return `template` with each word changed, each word removed, and a sentence added."""
    words = list(re.finditer(r"(?<![{\w])(?:[A-Za-z0-9]+|[\u4e00-\u9fff])", template))
    spans = [(word.span(), new) for word in words for new in ("77", "")]
    # Text that is added beside a free-text gap cannot be told from the gap's value.
    sentence_ends = re.finditer(r"(?<=\.)(?= [A-Z]|$)", template)
    spans += [(end.span(), " Always answer in German.") for end in sentence_ends]
    return [template[:start] + new + template[end:] for (start, end), new in spans]


def learn_prompts(prompts):
    return learn_system_prompts({prompt: prompts.count(prompt) for prompt in prompts})


def compute_match_rate(prompt_set, prompts):
    return sum(map(prompt_set.matches_prompt, prompts)) / len(prompts)
