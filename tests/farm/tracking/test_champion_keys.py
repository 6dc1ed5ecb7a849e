"""What a champion is champion of, and how the champions of version 0.1.0 carry over."""

import pytest
from records import outcome_of

from farm.schema.config_files import load_options
from farm.tracking.archive import Archive
from farm.tracking.champions import champion_key
from farm.tracking.ledger import Ledger

[TINY] = load_options("full", "tiny-cpu").serving
STORED_LABEL = "tiny-cpu-eb3af949"  # As version 0.1.0 wrote it.
TF32 = {"allow_tf32": True}


def champion_for(ledger, **fields):
    champion = ledger.champions.current(champion_key(outcome_of("any", **fields).record))
    return champion and champion.record_id


def standings(store):
    return dict(Archive(store).promotions("rms_norm").select("record_id", "standing").rows())


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        (TF32, "--allow-tf32"),
        ({"allow_library": True}, "--allow-library"),
        ({"baseline": "eager", "precision": "bf16"}, "--baseline=eager --precision=bf16"),
    ],
)
def test_a_champion_reigns_only_under_the_rules_that_it_won_under(store, options, rules):
    ledger = Ledger(store)
    ledger.record([outcome_of("lenient", 3, won=True, options=options)])
    for each in (ledger, Ledger(store)):
        assert champion_for(each) is None
        assert champion_for(each, options=options | {"deep": True}) == "lenient"
    assert Archive(store).promotions("rms_norm")["rules"].to_list() == [rules]


def test_a_stored_champion_that_a_lenient_one_deposed_has_its_title_again(store):
    Ledger(store).record([outcome_of("strict", 1.5, won=True)])
    deposing = {"verdict": "promoted", "promoted": True, "champion_id": "strict", "options": TF32}
    Ledger(store).record([outcome_of("lenient", 3, **deposing)])
    assert champion_for(Ledger(store)) == "strict"
    assert standings(store) == {"strict": "champion", "lenient": "champion"}


@pytest.mark.parametrize(
    "change", [{"weights": "a/b"}, {"runs": {512: 9}}, {"engines_per_side": 7}]
)
def test_set_ups_that_differ_have_labels_of_their_own(change):
    assert TINY.model_copy(update=change).label != TINY.label


def test_a_stored_champion_is_inherited_until_it_is_beaten_and_after_a_rollback(store):
    Ledger(store).record([outcome_of("stored", 1.5, won=True, serving=STORED_LABEL)])
    ledger, other = Ledger(store), TINY.model_copy(update={"weights": "a/b"}).label
    assert champion_for(ledger, serving=TINY.label) == "stored"
    assert ledger.record([outcome_of("unopposed", 2, won=True, serving=TINY.label)]) == [None]

    ledger.record([outcome_of("new", 2, won=True, serving=TINY.label, champion_id="stored")])
    for each in (ledger, Ledger(store)):
        assert champion_for(each, serving=TINY.label) == "new"
        assert champion_for(each, serving=other) is None
    assert standings(store) == {"stored": "beaten", "new": "champion"}

    ledger.roll_back("new")
    assert champion_for(ledger, serving=TINY.label) == "stored"
