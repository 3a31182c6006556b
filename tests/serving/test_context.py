"""The optional stages over HTTP, and in real Chromium."""

import json

import httpx
import pytest
from playwright.sync_api import expect

from connectionmind.serving.app import create_app

AT = "2024-03-04T09:00"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def city_url(serve, city_model):
    with serve(create_app(city_model)) as url:
        yield url


def titles(entries):
    return [entry.title for entry in entries]


def test_the_service_answers_as_python_does(city_url, city_model, client):
    with httpx.Client(base_url=f"{city_url}/api", trust_env=False, timeout=60) as city:
        for context in ({"viewing": "Pub-1-1", "at": AT}, {"query": "pub"}):
            expected = city_model.recommend("member-1", **context).for_end_user().to_dict()["items"]
            assert (
                city.get("/recommend", params={"user": "member-1", **context}).json()["items"]
                == expected
            )
            assert (
                city.post("/recommend/batch", json={"users": ["member-1"], **context}).json()[0][
                    "items"
                ]
                == expected
            )
        plan = city.post("/plan", json={"user": "member-1", "at": AT}).json()
        assert plan["steps"] == city_model.plan("member-1", AT).for_end_user().to_dict()["steps"]
        assert city.get("/plan", params={"user": "member-1", "near": "nowhere"}).status_code == 404
    refusal = client.get("/api/plan", params={"user": "member-1"})
    assert refusal.status_code == 422 and "--with plans" in refusal.json()["detail"]


def test_a_planner_is_served_on_its_own(serve, city_model):
    planner, context = city_model.model.task("plans"), {"hour": 9, "here": "Office"}
    with (
        serve(create_app(planner)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        assert (
            client.post("/api/plan", json={"context": context}).json()
            == planner.plan(context)._asdict()
        )
        assert client.post("/api/plan", json={"context": {"mood": "good"}}).status_code == 422


def test_the_page_ranks_for_a_viewed_item_and_for_a_query(page, city_url, city_model):
    page.goto(f"{city_url}/#user=member-1")
    page.get_by_role("link", name="While viewing").click()
    page.get_by_label("The item on screen").fill("Pub 11")
    page.keyboard.press("Enter")
    page.locator("[id='ask-item:Pub-1-1']").click()
    expect(page.locator(".route")).to_have_text("related")
    page.get_by_role("link", name="Where next").click()
    answer = city_model.recommend("member-1", viewing="Pub-1-1")
    expect(page.locator(".ranking b")).to_have_text(titles(answer))
    page.locator(".ranking a").nth(1).click()
    expect(page.locator("#reason")).to_have_text(f"{answer.items[1].reason}.")
    expect(page.locator("#drawing")).to_contain_text("viewing")

    page.get_by_role("link", name="For a query").click()
    page.get_by_label("The user's query").fill("<b>theatre")
    page.keyboard.press("Enter")
    expect(page.locator(".ranking b")).to_have_text(
        titles(city_model.recommend("member-1", query="<b>theatre"))
    )


def test_the_page_shows_a_plan_as_a_timeline(page, city_url, city_model, url):
    page.goto(f"{city_url}/#user=member-1&tab=plan&near=Office-1-1")
    page.get_by_label("The time").fill(AT)
    page.get_by_role("button", name="Set the time").click()
    plan = city_model.plan("member-1", AT, "Office-1-1")
    venues = [step.venue for step in plan.steps]
    expect(page.locator(".timeline b")).to_have_text(titles(venues))
    page.locator("#stop-2").click()
    expect(page.locator(".evidence h2")).to_have_text(["The day", f"Why {venues[1].title}?"])
    expect(page.locator(".map .stop.current")).to_contain_text("2")
    with page.expect_download() as download:
        page.get_by_role("button", name="GeoJSON").click()
    features = json.loads(download.value.path().read_text())["features"]
    points = [
        each["geometry"]["coordinates"] for each in features if each["geometry"]["type"] == "Point"
    ]
    assert points == [[step.longitude, step.latitude] for step in plan.steps]

    page.goto(f"{url}/#user=member-1&tab=plan")
    expect(page.get_by_role("alert")).to_contain_text("--with plans")


def test_a_typed_time_outlives_choosing_a_venue_and_fits_its_field(page, city_url):
    page.goto(f"{city_url}/#user=member-1&tab=plan&find=Pub 11")
    page.get_by_label("The time").fill(AT)
    page.locator("[id='ask-item:Pub-1-1']").click()
    expect(page.locator(".answer")).to_contain_text(f"From Pub 11, at {AT.replace('T', ' ')}")
    assert page.get_by_label("The time").bounding_box()["width"] > 230


def test_the_page_offers_both_kinds_of_viewing_and_sets_suggestions_apart(
    page, city_url, city_model
):
    page.goto(f"{city_url}/#user=member-1&tab=viewing&viewing=Pub-1-1")
    page.get_by_role("link", name="More like this").click()
    expect(page.locator("#mode-related")).to_have_attribute("aria-current", "true")
    page.get_by_label("A filter").fill("category=Pub")
    page.keyboard.press("Enter")
    answer = city_model.recommend(
        "member-1", viewing="Pub-1-1", related=True, where={"category": "Pub"}
    )
    expect(page.locator(".ranking .details")).to_have_text(
        [f"Pub · {entry.km:g} km" for entry in answer]
    )
    page.goto(f"{city_url}/#user=member-1&tab=query&query=zzqxv")
    expect(page.get_by_role("alert")).to_contain_text("Nothing matches")
    expect(page.locator(".ranking h3")).to_have_text("Suggestions")
    page.goto(page.url.replace("zzqxv", "theatre"))
    expect(page.locator(".ranking .badge").first).to_have_text("match")
    page.get_by_label("An item's title or id").fill("Bakery-3-1")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Bakery 31", exact=True).click()
    expect(page.locator("#verdict")).to_contain_text("It does not match the search")
