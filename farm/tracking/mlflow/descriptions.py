"""What MLflow says of each experiment, run and champion, with links to the farm's pages.

A description is Markdown, so a user's words go in only through `_text`. `site` starts each link.
"""

import re

from farm.schema.errors import shorten
from farm.schema.record import Record
from farm.tracking.champions import champion_key
from farm.tracking.links import board_link, link

DESCRIPTION = "mlflow.note.content"
_MAX_FEEDBACK, _MAX_NAME = 5000, 200  # MLflow takes 8,000 characters in all.


def describe_experiment(task: str | None, site: str) -> str:
    if task is None:
        return f"[Open the overview of every task and batch]({site}{link()})."
    return f"[Open this task's leaderboard]({site}{link('board', task=task)})."


def describe_batch(batch_id: str, site: str) -> str:
    return f"[Open this batch's leaders and funnel]({site}{link(batch=batch_id)})."


def describe_run(record: Record, site: str) -> str:
    verdict = record.verdict.replace("_", " ").capitalize()
    if record.failed_level:
        verdict += f" at {record.failed_level}: {_text(record.error_class or '')}"
    gains = []
    if record.l3 and record.l3.speedup_vs_baseline:
        gains.append(f"Speedup over the baseline at L3: {record.l3.speedup_vs_baseline}.")
    elif record.l2_pass and not record.failed_level:
        gains.append("Its outputs are right. It was not timed.")
    for level in record.l4.concurrencies if record.l4 else []:
        gains.append(f"In vLLM at concurrency {level.concurrency}: {level.speedup_vs_baseline}.")
    feedback = shorten(_text(record.feedback or "").replace("\n", "<br>"), _MAX_FEEDBACK)
    page = f"[Open this candidate's page]({site}{link('candidate', record=record.record_id)})."
    # MLflow folds all but the first lines, so the feedback comes last.
    return "\n\n".join(filter(None, [" ".join([f"**{verdict}.**", *gains, page]), feedback]))


def describe_model(record: Record, site: str) -> str:
    board = board_link(champion_key(record)._asdict())
    return f"A version for each champion. [Open their leaderboard]({site}{board})."


def describe_version(record: Record, deposed: Record | None, site: str) -> str:
    gains = []
    if record.l3 and record.l3.speedup_vs_champion:
        gains.append(f"{record.l3.speedup_vs_champion} at L3")
    for level in record.l4.concurrencies if record.l4 else []:
        gains.append(f"{level.speedup_vs_champion} at concurrency {level.concurrency}")
    if record.confirmation:
        gains.append(f"{record.confirmation.speedup_vs_champion} when measured again")
    rival = _name(deposed) if deposed else "the baseline"
    page = f"[Open its page]({site}{link('candidate', record=record.record_id)})."
    return f"{_name(record)} beat {rival}: {'; '.join(gains)}. {page}"


def _name(record: Record) -> str:
    return _text(" ".join(record.name[:_MAX_NAME].split()))


def _text(words: str) -> str:
    """Writes whatever could be markup as a character reference.

    Harmless dots and underscores stay, as the registry's list shows a description unrendered.
    """
    markup = r"(?<![^\W_])[_.]|[_.](?![^\W_])|(?<=www)\.|[^\w.,\n ]|(?<![^\n ]) "
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", words)
