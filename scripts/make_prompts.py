"""Write seeded prompts with gold answers. All names and messages are synthetic.

python scripts/make_prompts.py callback 3000 data/prompts.jsonl
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

FIRST_NAMES = [
    *("Anna", "Omar", "Priya", "Lucas", "Mei", "Tom", "Sofia", "Ivan"),
    *("Grace", "Hassan", "Elena", "Kofi", "Nora", "Diego", "Yuki", "Ben"),
    *("Amara", "Felix", "Leila", "Marco", "Ruth", "Chen", "Olga", "Sam"),
    *("Ines", "Raj", "Clara", "Jonas", "Fatima", "Paul", "Hana", "Victor"),
]
LAST_NAMES = [
    *("Berg", "Okafor", "Patel", "Silva", "Tanaka", "Novak", "Meyer", "Rossi"),
    *("Haddad", "Kim", "Dubois", "Walsh", "Larsen", "Costa", "Nguyen", "Fischer"),
    *("Moreno", "Adams", "Petrov", "Khan", "Lindqvist", "Mensah", "Romano", "Weber"),
    *("Ortiz", "Brandt"),
]
TOPICS = [
    *("the late invoice", "the lease renewal", "a broken boiler", "the March order"),
    *("a refund", "the new contract", "a lost parcel", "the site visit", "the insurance claim"),
    *("next week's delivery", "a billing error", "the job offer"),
]
CITIES = [
    *("San Diego", "New Orleans", "Cape Town", "Buenos Aires", "Tel Aviv", "Kuala Lumpur"),
    *("Rotterdam", "Marseille", "Edinburgh", "Gothenburg", "Salt Lake City", "Hong Kong"),
    *("Stuttgart", "Valencia", "Nairobi", "Wellington", "San Antonio", "Abu Dhabi", "Krakow"),
    *("Las Vegas", "Ljubljana", "Casablanca", "Santa Fe", "Bratislava", "Winnipeg", "Antwerp"),
]
PRODUCTS = [
    *("desk lamp", "coffee grinder", "office chair", "phone case", "rain jacket", "yoga mat"),
    *("garden hose", "laptop stand", "water filter", "bike pump", "wall clock", "frying pan"),
    *("smoke alarm", "tool box", "floor fan", "baby monitor", "ironing board", "paper shredder"),
]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
TIMES = ["today", "tomorrow", "on Friday", "before noon", "this week"]


class Category(NamedTuple):
    weight: int  # its percentage of the prompts
    templates: list[str]


class Task(NamedTuple):
    categories: dict[str, Category]
    sample_answer: Callable[[Random], str]
    system_prompt: str
    examples: dict[str, str]  # few-shot answers, by prompt
    request_options: frozendict[str, object] = frozendict()


CALLBACK_CATEGORIES = {
    "one name": Category(
        weight=60,
        templates=[
            "{answer} called about {topic}. Please ring back.",
            "Hi, this is {answer}, calling about {topic}.",
            "Please call {answer} about {topic} {when}.",
            "Missed call from {answer} regarding {topic}.",
            "{answer} wants a call {when} about {topic}.",
            "Question on {topic}. Call me {when}. {answer}",
            "can someone phone {answer} {when}? its about {topic}",
            "Voicemail about {topic}, left by {answer}.",
        ],
    ),
    "two names": Category(
        weight=28,
        templates=[
            "{answer} called for {distractor} about {topic}.",
            "Hi {distractor}, {answer} here. Call me about {topic}.",
            "{distractor}, please call {answer} {when}.",
            "{answer} rang about {topic}. Note taken by {distractor}.",
            "This is {answer}. {distractor} gave me your number.",
            "Message for {distractor}: ring {answer} about {topic}.",
        ],
    ),
    "redirected": Category(
        weight=12,
        templates=[
            "{distractor} is away, so call {answer} about {topic}.",
            "This is {distractor}. Please call my manager {answer}.",
            "Do not call {distractor}. {answer} now handles {topic}.",
            "Call {answer} {when}, not {distractor}.",
        ],
    ),
}
DESTINATION_CATEGORIES = {
    "one city": Category(
        weight=55,
        templates=[
            "Please ship the {product} to {answer}.",
            "I live in {answer} and need the {product} {when}.",
            "Can you deliver {count} boxes to our {answer} office?",
            "Order {number} goes to {answer} {when}.",
            "Our shop in {answer} is waiting for order {number}.",
            "need the {product} in {answer} {when}, thanks",
        ],
    ),
    "two cities": Category(
        weight=30,
        templates=[
            "Send the {product} from {distractor} to {answer}.",
            "Ship order {number} to {answer} from the {distractor} depot.",
            "Deliver the {product} to {answer} and bill our {distractor} office.",
            "Pick up {count} boxes in {distractor} and drop them in {answer}.",
        ],
    ),
    "changed": Category(
        weight=15,
        templates=[
            "I moved from {distractor} to {answer}, so send order {number} there.",
            "Send the {product} to {answer} instead of {distractor}.",
            "Not {distractor}! Order {number} must go to {answer}.",
        ],
    ),
}
RETURNS_CATEGORIES = {
    "one product": Category(
        weight=55,
        templates=[
            "I want to return the {answer} from order {number}.",
            "My {answer} arrived broken. Can I get a refund {when}?",
            "The {answer} stopped working after {count} days.",
            "pls take back the {answer}, order {number}",
            "Order {number}: wrong colour. Sending the {answer} back {when}.",
        ],
    ),
    "two products": Category(
        weight=45,
        templates=[
            "The {distractor} is fine, but the {answer} is cracked.",
            "Returning the {answer} {when}. I will keep the {distractor}.",
            "I ordered the {distractor} but got the {answer} in order {number}.",
            "Can I swap my {answer} for the {distractor}? Order {number}.",
            "Love the {distractor}! The {answer} goes back {when}.",
        ],
    ),
}

BOOKING_CATEGORIES = {
    "one day": Category(
        weight=55,
        templates=[
            "Can someone come on {answer} to look at the {product}? Order {number}.",
            "{answer} suits me for the call about {topic}, ticket {number}.",
            "pls book {count} minutes on {answer} re {topic}",
            "We are free all of {answer} to collect the {product}, order {number}.",
            "About {topic}: put me down for {answer}. My reference is {number}.",
        ],
    ),
    "two days": Category(
        weight=30,
        templates=[
            "I wrote on {distractor} about {topic}. Could we meet on {answer}? Ticket {number}.",
            "Deliver the {product} on {answer}, as I travel on {distractor}. Order {number}.",
            "The {product} broke last {distractor}. Send a technician on {answer}.",
            "{answer} works for {topic}; on {distractor} I am away. Ticket {number}.",
        ],
    ),
    "changed": Category(
        weight=15,
        templates=[
            "Move booking {number} from {distractor} to {answer}, please.",
            "Make it {answer} instead of {distractor} for {topic}, ticket {number}.",
            "Not {distractor} after all. Bring the {product} on {answer}. Order {number}.",
        ],
    ),
}
BOOKING_SCHEMA = {
    "type": "object",
    "properties": {"day": {"enum": WEEKDAYS}, "note": {"type": "string", "maxLength": 60}},
    "required": ["day", "note"],
    "additionalProperties": False,
}

TASKS = {
    "booking": Task(
        categories=BOOKING_CATEGORIES,
        sample_answer=lambda rng: rng.choice(WEEKDAYS),
        system_prompt="Reply in JSON with the day to book and a short note.",
        examples={
            text: json.dumps({"day": day, "note": note})
            for text, day, note in [
                ("A haircut on Tuesday, please.", "Tuesday", "Wants a haircut."),
                ("Shift my lesson from Monday to Friday.", "Friday", "Moves a lesson."),
                ("Come on Saturday, since I work on Thursday.", "Saturday", "Needs a visit."),
                (
                    "I rang on Friday. Is Wednesday free for a tour?",
                    "Wednesday",
                    "Asks for a tour.",
                ),
            ]
        },
        request_options=frozendict(
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "booking", "schema": BOOKING_SCHEMA},
            }
        ),
    ),
    "callback": Task(
        categories=CALLBACK_CATEGORIES,
        sample_answer=lambda rng: f"{rng.choice(FIRST_NAMES)} {rng.choice(LAST_NAMES)}",
        system_prompt=(
            "Read the phone note. Reply with only the full name of the person to call back."
        ),
        examples={
            "Jill Park rang about the rent.": "Jill Park",
            "Max Stone, please phone Eva Lund today.": "Eva Lund",
            "Hello, Ali Reza speaking. Is Kate Bell in?": "Ali Reza",
            "Got a query on the quote from Dan Ito.": "Dan Ito",
        },
    ),
    "destination": Task(
        categories=DESTINATION_CATEGORIES,
        sample_answer=lambda rng: rng.choice(CITIES),
        system_prompt="Read the request. Reply with only the city that the goods must go to.",
        examples={
            "Mail the books to New York.": "New York",
            "Move two crates from Oslo to Lisbon.": "Lisbon",
            "We are in Perth and want it by Monday.": "Perth",
            "Get it to La Paz, not Quito.": "La Paz",
        },
    ),
    "returns": Task(
        categories=RETURNS_CATEGORIES,
        sample_answer=lambda rng: rng.choice(PRODUCTS),
        system_prompt=(
            "Read the message. Reply with only the product that the customer is sending back."
        ),
        examples={
            "This tea kettle leaks.": "tea kettle",
            "The rug is great but the door mat is torn.": "door mat",
            "Refund my hair dryer please.": "hair dryer",
            "I am sending the ski helmet back, not the gloves.": "ski helmet",
        },
    ),
}


def generate_prompts(task_name: str, prompt_count: int, seed: int) -> list[dict[str, object]]:
    """Return `prompt_count` distinct prompts. The output depends on the order of the draws."""
    task = TASKS[task_name]
    prefix_messages = [{"role": "system", "content": task.system_prompt}]
    for text, answer in task.examples.items():
        prefix_messages.append({"role": "user", "content": text})
        prefix_messages.append({"role": "assistant", "content": answer})
    weights = [category.weight for category in task.categories.values()]
    rng = Random(seed)
    rows_by_text: dict[str, dict[str, object]] = {}
    while len(rows_by_text) < prompt_count:
        (category_name,) = rng.choices(list(task.categories), weights)
        answer, distractor = task.sample_answer(rng), task.sample_answer(rng)
        text = rng.choice(task.categories[category_name].templates).format(
            answer=answer,
            distractor=distractor,
            topic=rng.choice(TOPICS),
            product=rng.choice(PRODUCTS),
            when=rng.choice(TIMES),
            number=rng.randrange(1000, 10_000),
            count=rng.randrange(2, 30),
        )
        if answer != distractor and text not in rows_by_text:
            rows_by_text[text] = {
                "id": f"{task_name}-{len(rows_by_text):04}",
                "messages": [*prefix_messages, {"role": "user", "content": text}],
                "reference": answer,
                "category": category_name,
                **task.request_options,
            }
    return list(rows_by_text.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("count", type=int, help="the number of prompts")
    parser.add_argument("out", type=Path, help="the JSONL file to write")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    prompts = generate_prompts(arguments.task, arguments.count, arguments.seed)
    arguments.out.write_text("".join(json.dumps(row) + "\n" for row in prompts), encoding="utf-8")


if __name__ == "__main__":
    main()
