"""The page's controls, its small screens and its failures, in real Chromium."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import networkx as nx
import pytest
import trustme
from playwright.sync_api import expect

from connectionmind import Interaction, NewItem
from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app

expect.set_options(timeout=20_000)


def titles(answer):
    return [entry.title for entry in answer]


def settled(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def test_the_front_page_says_what_the_model_holds_and_where_to_start(page, url, model):
    page.goto(url)
    expect(page.locator(".card", has_text="What the model holds")).to_contain_text(
        f"user{len(model.users())}"
    )
    expect(page.locator("dt")).to_have_text(["Walk", "Budget", "Policy", "Student"])
    page.get_by_text("Which items have the most users?").click()
    expect(page.locator(".ranking b")).to_have_text(
        [each.node.title for each in model.match("user:*", "interacted").matches]
    )
    page.get_by_label("The pattern").fill("friend > tagged")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not lead on")


def test_a_misspelling_gets_suggestions(page, own_model, serve):
    own_model.post(NewItem(item="a", title="Guns N' Roses"))
    with serve(create_app(own_model)) as url:
        for link in (
            "search=guns+n+rosse",
            "node=item:Guns+N+Roses",
            "user=member-5&item=guns+n+roses",
        ):
            page.goto(f"{url}/#{link}")
            settled(page)
            expect(page.locator(".suggestions a")).to_have_text("Guns N' Roses")


def test_back_leaves_a_played_walk_in_one_step(page, url):
    page.goto(f"{url}/#user=member-5&tab=replay")
    page.locator("#play").click()
    expect(page.locator("#hop-3")).to_have_attribute("aria-current", "step")
    page.go_back()
    expect(page).to_have_url(f"{url}/#user=member-5&tab=replay")


def test_typed_text_takes_effect_with_the_next_control_and_a_filter_stays_in_its_tab(
    page, url, model
):
    page.goto(f"{url}/#user=member-5")
    page.get_by_label("A filter").fill("category=Western")
    page.get_by_label("An item's title or id").fill("unwatch")
    page.get_by_label("Use friend", exact=True).click()
    filtered = model.recommend("member-5", where=["category=Western"], without=["friend"])
    expect(page.locator(".ranking b")).to_have_text(titles(filtered))
    expect(page.get_by_role("link", name="Unwatched")).to_be_visible()
    page.get_by_role("link", name="While viewing").click()
    expect(page.get_by_text("Choose an item to view")).to_be_visible()
    expect(page.get_by_label("A filter")).to_have_value("")


def test_text_that_is_typed_while_an_answer_is_awaited_stays(page, url):
    page.goto(f"{url}/#user=member-5")
    settled(page)
    held = []
    page.route("**/api/model*", lambda route: held.append(route))
    with page.expect_request("**/api/model*"):
        page.get_by_label("Use friend", exact=True).click()
    page.get_by_label("A filter").fill("categ")
    held[0].continue_()
    expect(page.locator(".what-if")).to_be_visible()
    expect(page.get_by_label("A filter")).to_have_value("categ")


def test_an_export_is_of_the_list_on_screen_and_its_failure_is_shown(page, url):
    page.goto(f"{url}/#user=member-5&where=category%3DWestern")
    with page.expect_download() as download:
        page.get_by_role("button", name="GraphML").click()
    said = nx.read_graphml(download.value.path()).graph
    assert (
        said["standing"].startswith("Yes: it is number 1.")
        and said["asked"] == "top 10; where: category=Western"
    )
    page.route("**/api/explain/export*", lambda route: route.abort())
    page.get_by_role("button", name="Page", exact=True).click()
    expect(page.locator(".failure")).to_have_text(
        "Nothing was exported. The server cannot be reached."
    )


def test_unused_paths_are_set_apart_in_words_and_in_the_drawing(page, url, model, split):
    unreached = next(
        item
        for item in split.train.items["item"]
        if model.explain("member-5", item, budget=1).unused_paths
    )
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{url}/#user=member-5&budget=1&item={unreached}")
    expect(page.get_by_role("heading", name="Why not this item?")).to_be_in_viewport()
    expect(page.get_by_role("heading", name="Not used")).to_be_visible()
    expect(page.locator("#unused .edge").first).not_to_have_css("stroke-dasharray", "none")
    expect(page.locator("#drawing")).to_have_count(0)


@pytest.mark.parametrize("width", [360, 1440])
def test_a_node_is_drawn_once(page, url, model, width):
    page.set_viewport_size({"width": width, "height": 700})
    found = model.match("user:member-5", "interacted > tagged > tagged", limit=200).matches
    match = next(
        each for each in found if len({path[0].target for path in each.paths}) < len(each.paths)
    )
    entry = next(each for each in model.recommend("member-5") if each.paths)
    pattern = "tab=pattern&pattern=interacted>tagged>tagged&limit=200"
    for link in (f"{pattern}&match={match.node.name}", f"item={entry.item}"):
        page.goto(f"{url}/#user=member-5&{link}")
        page.reload()
        expect(page.locator("#drawing svg")).to_be_visible()
        drawn = page.locator("#drawing .node").evaluate_all(
            "(nodes) => nodes.map((node) => node.getAttribute('href'))"
        )
        assert len(drawn) == len(set(drawn)) > 2


def test_on_a_phone_a_tap_brings_the_drawing_on_screen(browser, url):
    page = browser.new_page(viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True)
    page.goto(f"{url}/#user=member-5")
    page.locator(".ranking a").nth(1).tap()
    expect(page.locator("#verdict")).to_contain_text("number 2")
    expect(page.locator("#drawing svg")).to_be_in_viewport(ratio=0.5)
    page.close()


def test_the_comparison_marks_each_difference(page, url, model):
    policy, student = (
        titles(model.recommend("member-5", route=route, budget=3))
        for route in ("policy", "student")
    )
    page.goto(f"{url}/#user=member-5&tab=compare&budget=3")
    moved = sum(ours != theirs for ours, theirs in zip(policy, student, strict=True))
    expect(page.locator("#agreement")).to_contain_text(f"have {10 - moved} in the same place")
    expect(page.locator(".compare .badge")).to_have_count(2 * moved)


def test_why_it_fell(page, own_model, serve):
    first = own_model.recommend("member-5")[0]
    own_model.post(Interaction(user="member-5", item=first.item, time="2026-01-01"))
    with serve(create_app(own_model)) as url:
        page.goto(f"{url}/#user=member-5&item={first.item}")
        page.get_by_label("Since this day").fill("2025-12-31")
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("#change")).to_contain_text("It was number 1 as of 2025-12-31")
        expect(page.locator("#earlier svg")).to_be_visible()


@contextmanager
def tls_proxy(url):
    """On loopback, it ends TLS and passes the bytes on."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        from_service, to_service = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        await asyncio.gather(pump(reader, to_service), pump(from_service, writer))

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(
        asyncio.start_server(relay, "127.0.0.1", 0, ssl=context), loop
    ).result()
    try:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def test_the_token_works_behind_a_tls_proxy(browser, model, serve):
    with serve(create_app(model, Tokens("a-token-for-this-test"))) as url, tls_proxy(url) as secure:
        page = browser.new_page(ignore_https_errors=True)
        page.goto(f"{secure}/#user=member-5")
        page.get_by_label("Token").fill("a-token-for-this-test")
        page.keyboard.press("Enter")
        expect(page.locator(".ranking b")).to_have_text(titles(model.recommend("member-5")))
        with page.expect_download() as download:
            page.get_by_role("button", name="Page", exact=True).click()
        assert "Yes: it is number 1." in download.value.path().read_text()
        page.close()
