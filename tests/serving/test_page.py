"""The explorer in real Chromium."""

import networkx as nx
import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app
from tests.support import HOSTILE_TITLE

expect.set_options(timeout=20_000)


def titles(answer):
    return [entry.title for entry in answer]


def lit_nodes(page):
    return page.locator(".paths .node.lit")


def test_from_a_search_to_a_lit_path_to_its_node_by_keyboard(page, url, model):
    page.goto(url)
    page.get_by_role("searchbox").fill("member-5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Results for")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    answer = model.recommend("member-5")
    expect(page.locator(".ranking b")).to_have_text(titles(answer))

    page.locator(".ranking a").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    second = answer.items[1]
    expect(page.locator("#reason")).to_have_text(f"{second.reason}.")
    expect(page.locator(".ranking a[aria-current]")).to_be_focused()
    expect(lit_nodes(page)).to_have_count(
        1 + len({hop.target for path in second.paths for hop in path})
    )
    expect(page.locator("#drawing")).to_contain_text(second.paths[0][-1].relation.replace("_", " "))

    page.reload()
    lit_nodes(page).last.focus()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(second.title)


def test_switching_things_off_changes_the_ranking_and_the_link(page, url, model):
    page.goto(f"{url}/#user=member-5")
    page.get_by_label("Use similar user").click()
    expect(page.locator(".what-if")).to_be_visible()
    friend = next(
        hop.target for hop in model.neighbours("user:member-5")[1] if hop.relation == "friend"
    )
    page.get_by_label(f"Use {friend[5:]}", exact=True).click()
    changed = titles(model.recommend("member-5", without=["similar_user", friend]))
    assert changed != titles(model.recommend("member-5"))
    page.reload()
    expect(page.locator(".ranking b")).to_have_text(changed)
    page.get_by_text("Switch all on").click()
    expect(page.locator(".ranking b")).to_have_text(titles(model.recommend("member-5")))


def test_why_not_compare_and_replay(page, url, model):
    page.goto(f"{url}/#user=member-5")
    page.get_by_label("An item's title or id").fill("unwatch")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Unwatched").click()
    expect(page.locator("#verdict")).to_contain_text("No path of up to 3 hops")

    page.get_by_role("link", name="Policy and student").click()
    expect(page.locator(".route")).to_have_text(["policy", "student"])
    expect(page.locator(".compare .note").first).to_contain_text(" ms")

    page.get_by_role("link", name="Replay the walk").click()
    expect(page.locator("tr.kept")).to_have_count(48)
    page.get_by_role("link", name="Round 2").click()
    expect(page.locator("tbody tr")).to_have_count(len(model.replay("member-5")[1]))


@pytest.mark.parametrize(
    "link", ["user=member-5&item=film-1&find=script", "node=item:film-1", "search=<script>"]
)
def test_a_hostile_title_stays_text(page, url, link):
    page.goto(f"{url}/#{link}")
    expect(page.locator("main")).to_contain_text('<script>alert("x")</script>')
    assert page.locator("main script").count() == 0


@pytest.mark.parametrize(
    "link",
    [
        "",
        "user=member-5",
        "user=member-5&tab=compare",
        "user=member-5&tab=replay&hop=2",
        "node=item:film-1",
    ],
)
def test_no_view_is_wider_than_a_phone(page, url, link):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{url}/#{link}")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_loading_empty_and_error_states(page, url):
    page.goto(f"{url}/#search=zzzz")
    expect(page.get_by_text("Nothing matches.")).to_be_visible()
    page.goto(f"{url}/#user=nobody")
    expect(page.get_by_role("alert")).to_contain_text("unknown user 'nobody'")
    held = []
    page.route("**/api/recommend*", lambda route: held.append(route))
    with page.expect_request("**/api/recommend*"):
        page.goto(f"{url}/#user=newcomer")
    expect(page.get_by_role("status")).to_be_visible()
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute("**/api/recommend*")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_text("No history yet.")).to_be_visible()


def test_the_page_asks_for_the_token(page, model, serve):
    with serve(create_app(model, Tokens("a-token-for-this-test"))) as url:
        page.goto(f"{url}/#user=member-5")
        page.get_by_label("Token").fill("a-token-for-this-test")
        page.keyboard.press("Enter")
        expect(page.locator(".ranking li")).to_have_count(10)


def test_another_site_in_the_same_browser_can_neither_read_nor_write(page, own_model, serve):
    attempts = """async (api) => {
        const body = '[{"user": "intruder"}]';
        const headers = {"content-type": "application/json"};
        const read = await fetch(`${api}/search`).then(() => "read", () => "blocked");
        await fetch(`${api}/users`, {method: "POST", body, mode: "no-cors"}).catch(() => {});
        await fetch(`${api}/users`, {method: "POST", body, headers}).catch(() => {});
        return read;
    }"""
    with serve(create_app(own_model)) as url, serve(HTMLResponse("<p>Another site</p>")) as other:
        page.goto(other)
        assert (
            page.evaluate(attempts, f"{url}/api") == "blocked"
            and "intruder" not in own_model.users()
        )
        page.goto(url)
        assert page.evaluate(attempts, f"{url}/api") == "read" and "intruder" in own_model.users()


def test_an_explanation_as_html_and_graphml(page, cli, model_folder, model, tmp_path):
    for name in ("why.html", "why.graphml"):
        cli(
            "explain",
            model_folder,
            "--user",
            "member-5",
            "--item",
            "film-1",
            "--out",
            tmp_path / name,
        )
    told = model.explain("member-5", "film-1")
    paths = told.paths or told.unused_paths
    hops = {hop[2::-1] if hop.reversed else hop[:3] for path in paths for hop in path}
    graph = nx.read_graphml(tmp_path / "why.graphml")
    assert {(a, relation, b) for a, b, relation in graph.edges(data="relation")} == hops != set()
    assert graph.nodes["item:film-1"]["label"].startswith(HOSTILE_TITLE[:20])
    page.goto((tmp_path / "why.html").as_uri())
    expect(lit_nodes(page)).to_have_count(len(graph))
    expect(page.locator("h1")).to_contain_text("<script>")
