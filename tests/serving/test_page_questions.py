"""An analyst's jobs on the page, in real Chromium."""

import json

import networkx as nx
from playwright.sync_api import expect

from connectionmind import DeleteUser, Interaction, NewItem, Recommender
from connectionmind.serving.access import Tokens
from connectionmind.serving.app import create_app
from tests.chat_server import chat_server

expect.set_options(timeout=20_000)


def titles(answer):
    return [entry.title for entry in answer]


def student_user(model):
    return next(
        user for user in model.users() if not model.goes_to_policy(user) and user != "newcomer"
    )


def test_the_walk_plays_round_by_round_and_follows_the_budget(page, url, model):
    user = student_user(model)
    page.goto(f"{url}/#user={user}&tab=replay")
    page.get_by_label("Budget").fill("8")
    expect(page.locator("tr.kept")).to_have_count(6)
    replay = model.replay(user, route="student", budget=8)
    expect(page.locator(".leading a")).to_have_text(
        list(map(model.graph.nodes.title_of, replay.leading[0]))
    )
    page.locator("#play").click()
    expect(page.locator("#hop-2")).to_have_attribute("aria-current", "step")
    expect(page.locator("tr.kept td:last-child")).to_have_text(["top 10, not shown"] * 10)
    page.get_by_label("Budget").fill("64")
    page.get_by_role("link", name="Items").click()
    expect(page.locator("tr.kept td:last-child")).to_have_text(["shown"] * 10)
    page.get_by_label("Budget").fill("8")
    page.get_by_label("Model").first.select_option("policy")
    page.get_by_role("link", name="Items").click()
    expect(page.locator("tr.kept td:last-child")).to_have_text(["top 10, not shown"] * 10)
    moves = [decision.moved for decision in model.replay(user, budget=8)[-1][:10]]
    words = [
        f"up {move}" if move > 0 else f"down {-move}" if move else "not moved" for move in moves
    ]
    expect(page.locator("tr.kept td.move")).to_have_text(words)
    page.get_by_role("link", name="Recommendations").click()
    expect(page.locator(".ranking b")).to_have_text(
        titles(model.recommend(user, route="policy", budget=8))
    )


def test_the_replay_shows_the_prompt_and_the_reply_and_outlives_a_failing_policy(
    page, model_folder, serve
):
    replies = ["read A1 <b>", (500, "down")]
    with chat_server(lambda prompt: replies[0]) as (chat, _):
        model = Recommender.load(model_folder, backend=chat, backend_model="any")
        with serve(create_app(model)) as url:
            page.goto(f"{url}/#user=member-5&tab=replay&route=policy")
            expect(page.locator("pre")).to_have_text(list(model.replay("member-5").turns[0][:2]))
            replies.pop(0)
            page.reload()
            expect(page.get_by_text("The student stood in")).to_be_visible()


def test_an_item_chosen_in_the_comparison_opens_that_models_evidence(page, url, model):
    page.goto(f"{url}/#user={student_user(model)}&tab=compare")
    page.locator(".compare .card").first.locator(".ranking a").nth(2).click()
    expect(page.locator(".answer .route")).to_have_text("policy")


def test_a_pattern_is_counted_and_drawn(page, url, model):
    page.goto(f"{url}/#user=member-5&tab=pattern")
    page.get_by_label("The pattern").fill("friend > interacted > tagged")
    page.get_by_label("The end").fill("tag:t3")
    page.get_by_label("As of").fill("2024-08-01")
    page.get_by_role("button", name="Find paths").click()
    found = model.match("user:member-5", "friend > interacted > tagged", "tag:t3", "2024-08-01")
    expect(page.locator(".ranking b")).to_have_text([match.node.title for match in found.matches])
    expect(page.locator("#counts")).to_contain_text(f"{found.paths} path")
    expect(page.locator("#drawing")).to_contain_text("t3")
    page.get_by_label("The pattern").fill("frend")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown relation 'frend'")


def test_long_lists_go_on_and_namesakes_differ(page, own_model, serve):
    own_model.post(
        *(NewItem(item=f"s{n}", title="Café", latitude=n / 10, longitude=0) for n in range(126))
    )
    own_model.post(*(Interaction(user="regular", item=f"s{n}") for n in range(126)))
    with serve(create_app(own_model)) as url:
        page.goto(f"{url}/#search=cafe")
        expect(page.locator(".pager")).to_contain_text("1 to 40 of 126")
        assert len(set(page.locator(".plain small").all_inner_texts())) == 40
        page.get_by_role("link", name="More").click()
        expect(page.locator(".pager")).to_contain_text("41 to 80 of 126")
        page.goto(f"{url}/#user=regular")
        page.locator("#history-more").click()
        expect(page.locator("aside .scrolls li")).to_have_count(26)


def test_a_link_with_something_deleted_still_shows_the_rest(page, own_model, serve):
    own_model.post(DeleteUser(user="member-9"))
    with serve(create_app(own_model)) as url:
        page.goto(f"{url}/#user=member-5&off=user:member-9&off=item:film-9&off=friend&item=gone")
        expect(page.locator(".ranking li")).to_have_count(10)
        named = f"were off: {own_model.graph.nodes.title_of('item:film-9')}, friend."
        expect(page.locator(".what-if")).to_contain_text(named)
        expect(page.locator(".what-if")).to_contain_text("1 thing that the model no longer has")
        expect(page.get_by_role("alert")).to_contain_text("unknown item 'gone'")


def test_a_tick_made_just_before_changing_tab_is_kept(page, url):
    page.goto(f"{url}/#user=member-5")
    expect(page.locator(".ranking li")).to_have_count(10)
    page.evaluate(
        "() => ['use-friend', 'tab-compare'].forEach((id) => document.getElementById(id).click())"
    )
    expect(page.locator(".compare")).to_be_visible()
    expect(page.locator(".what-if")).to_contain_text("were off: friend")


def test_on_a_laptop_the_what_if_is_in_sight_and_labels_stay_legible(page, url, model):
    page.set_viewport_size({"width": 1280, "height": 720})
    longest = next(
        entry
        for entry in model.recommend("member-5", 100)
        if any(len(path) == 3 for path in entry.paths)
    )
    page.goto(f"{url}/#user=member-5&item={longest.item}")
    expect(page.locator("aside input").first).to_be_in_viewport()
    scale = page.locator("#drawing svg").evaluate(
        "(drawing) => drawing.clientWidth / drawing.viewBox.baseVal.width"
    )
    assert 11 * scale >= 10


def test_a_capped_count_is_not_shown_as_exact(page, url):
    page.goto(f"{url}/#node=item:film-9")
    expect(page.get_by_text(" shared").first).to_contain_text("≥")


def test_signing_in_wrongly_rightly_and_out(page, model, serve):
    with serve(create_app(model, Tokens("contraseña-de-esta-prueba"))) as url:
        page.goto(f"{url}/#user=member-5")
        for token in ("contrasena-de-esta-prueba", "contraseña-de-esta-prueba"):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(
                page.get_by_role("alert") if "ñ" not in token else page.locator(".ranking")
            ).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)


def test_untrained_stages_say_so_before_they_are_used(page, url):
    page.goto(f"{url}/#user=member-5&tab=viewing&viewing=film-9")
    expect(page.locator(".untrained")).to_have_text(
        [f"{t} (not trained)" for t in ("For a query", "Plan a day", "Where next")]
    )
    expect(page.locator(".route")).to_have_text("related")
    expect(page.locator(".answer")).to_contain_text("--with viewing")


def test_the_page_exports(page, url, model):
    page.goto(f"{url}/#user=member-5")
    files = {}
    for name in ("Page", "GraphML", "The list as JSON"):
        with page.expect_download() as download:
            page.get_by_role("button", name=name, exact=True).click()
        files[name] = download.value.path()
    answer = model.recommend("member-5")
    assert json.loads(files["The list as JSON"].read_text())["items"] == answer.to_dict()["items"]
    assert (
        f"item:{answer[0].item}" in nx.read_graphml(files["GraphML"])
        and "mountDrawing" in files["Page"].read_text()
    )
