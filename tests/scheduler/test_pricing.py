import pytest

from pyflow._scheduler.pricing import cost_of
from pyflow.vendors import Price, Spend

MODEL = "claude-haiku-4-5"  # USD 1 in, 5 out, 0.10 to read the cache and 1.25 to write it.
TOKENS = {"input": 10_000, "cache_read": 6000, "cache_write": 2000, "output": 1000}


def test_the_configs_price_beats_the_vendors_figure_and_the_list():
    spend = Spend(**TOKENS, cost_usd=9, model=MODEL)
    assert cost_of(spend, Price(input=0, output=0)) == 0
    assert cost_of(spend, Price(input=2, output=10)) == pytest.approx(0.03)
    price = Price(input=2, output=10, cache_read=0, cache_write=3)
    assert cost_of(spend, price) == pytest.approx(0.02)


@pytest.mark.parametrize("figure", [0, 0.25])
def test_the_vendors_figure_beats_the_list(figure):
    assert cost_of(Spend(**TOKENS, cost_usd=figure, model=MODEL), None) == figure


@pytest.mark.parametrize("model", [MODEL, f"anthropic:{MODEL}", f"anthropic/{MODEL}"])
def test_the_list_price_counts_cached_tokens_once(model):
    assert cost_of(Spend(**TOKENS, model=model), None) == pytest.approx(0.0101)


@pytest.mark.parametrize("model", [None, "", "opus", "no-such-model", f"my-proxy/{MODEL}"])
def test_unknown_stays_unknown(model):
    assert cost_of(Spend(**TOKENS, model=model), None) is None


@pytest.mark.parametrize("figure", [-1, float("nan"), float("inf")])
def test_a_senseless_figure_cannot_defeat_a_brake(figure):
    assert cost_of(Spend(**TOKENS, cost_usd=figure), None) is None


def test_more_cached_tokens_than_input_is_not_a_refund():
    spend = Spend(input=10, cache_read=1_000_000, model=MODEL)
    assert cost_of(spend, None) == pytest.approx(0.1)
    assert cost_of(spend, Price(input=1, output=1)) == 1


def test_a_turn_that_was_not_measured_is_free_only_at_a_price_of_zero():
    assert cost_of(Spend(), Price(input=1, output=1)) is None
    assert cost_of(Spend(), Price(input=0, output=0)) == 0
