"""Each screen's main task, in a browser. The fixtures fail any test that logs an error or asks another host."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.console.conftest import PHONE
from tests.console.shop import MARKUP, UNTYPABLE
from tests.support.redis_server import until

_IS_CUT_OFF = """() => [...document.querySelectorAll("html, .card, nav")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.outerHTML.slice(0, 120))"""


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def follow(within, name):
    within.get_by_role("link", name=name, exact=True).click()


def refresh(page):
    """Lets the time pass after which a page fetches itself."""
    with page.expect_response(page.url):
        page.clock.fast_forward(31_000)


def comes_to_show(page, locator, text):
    until(lambda: refresh(page) or text in " ".join(locator.all_inner_texts()), every=0.2)


def card_of(page, run):
    return page.locator(f"[id^='ask-{run.id}']")


def asking(shop, text, **options):
    run = shop.rig.client.submit(text, **{"tenant": "acme"} | (options or {"agent": "support"}))
    until(lambda: any(call.run_id.startswith(run.id) for call in shop.rig.client.waiting()))
    return run


def test_signing_in_by_keyboard_leads_to_the_page_that_was_asked_for(shop, visit, faults):
    page = visit("/runs?status=failed", role=None)
    page.get_by_label("Your key").fill("fleet_mistyped")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    assert "401" in faults.pop()
    page.get_by_label("Your key").fill(f" {shop.keys['viewer']} ")
    page.keyboard.press("Enter")
    page.wait_for_url("/runs?status=failed")
    assert page.evaluate("document.cookie") == ""
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    expect(page.get_by_role("checkbox")).to_have_count(0)  # a viewer is offered no control
    press(page, "Sign out")
    page.wait_for_url("/sign-in")
    page.goto("/")
    expect(page.get_by_role("heading")).to_have_text("Sign in to Fleet")


def test_every_screen_fits_a_phone(shop, visit):
    page = visit("/agents", size=PHONE)
    linked = [page.locator(f"a[href^='/{start}']").first.get_attribute("href") for start in ("diff", "def")]
    lists = ["/", "/inbox", "/runs", "/batches", "/agents", "/tenants", "/workers", "/trail"]
    single = [f"/runs/{shop.runs.markup.id}", "/batches/monday-mail", "/tenants/acme"]
    for address in (*lists, *single, *linked, "/compare?a=topics-1&b=topics-2"):
        assert page.goto(address).ok
        assert page.evaluate(_IS_CUT_OFF) == [], address


def test_now_groups_failures_and_its_button_leads_to_the_remedy(shop, visit):
    page = visit("/")
    expect(page.locator(".causes .count")).to_have_text(["2", "1"])
    expect(page.locator(".causes li").first).to_contain_text(re.compile(r"too large.*m-[01] · m-[01]", re.S))
    expect(page.get_by_role("img", name=re.compile(r"Throughput: \d+ runs ended, 3 failed"))).to_be_visible()
    expect(page.locator(".chart rect.spend").last).to_be_attached()

    follow(page.locator(".problem", has_text="globex"), "Raise the budget")
    page.get_by_label("Budget in dollars").fill("12.5")
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved the settings of globex.")
    assert [result.ok for result in shop.rig.client.results("newsletter", wait=True)] == [True] * 3
    expect(page.locator("tr", has_text="on-call")).to_contain_text("budget=$12.50")
    page.goto("/tenants")
    expect(page.locator("#tenant-globex")).to_contain_text(re.compile(r"of \$12.50.*25%", re.S))


def test_the_search_box_finds_by_any_name_and_keeps_its_filters_in_the_address(shop, visit):
    page, masked = visit("/runs"), shop.runs.masked.id
    for typed, address, rows in (
        ("monday-mail status:failed", "/runs?status=failed&batch=monday-mail", 3),
        ("order=1042", "/runs?meta=order%3D1042", 1),
        ("triage", "/runs?agent=triage", 16),
        ("globex", "/runs?tenant=globex", 3),
        ("m-4", "/runs?id=m-4", 1),
        ("no such job", "/runs?id=no+such+job", 0),
        (masked, f"/runs/{masked}", 0),
    ):
        page.goto("/runs")
        page.keyboard.press("/")
        page.keyboard.insert_text(typed)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "/runs?" in url or masked in url)
        assert sorted(re.split("[?&]", page.url)) == sorted(re.split("[?&]", shop.url + address))
        expect(page.locator("tr[id^=run-]")).to_have_count(rows)


def test_a_selection_is_counted_before_it_is_cancelled_and_a_batch_shows_its_retry_live(shop, visit):
    client = shop.rig.client
    rows = [{"id": f"r-{n}", "input": f"Please refund order 300{n}."} for n in range(4)]
    client.submit_batch(rows, agent="support", batch="returns", tenant="acme")

    def all_asking():
        return len(calls := [call for call in client.waiting() if call.batch == "returns"]) == 4 and calls

    until(all_asking)

    page = visit("/runs?batch=returns")
    for job in ("r-0", "r-2"):
        page.get_by_label(f"Job {job}").check()
    press(page, "Cancel…")
    expect(page.get_by_role("heading")).to_have_text("Cancel 2 runs?")
    assert client.status("returns")["waiting"] == 4
    press(page, "Cancel 2 runs")
    expect(page.get_by_role("status")).to_have_text("Cancelled 2 runs.")
    until(lambda: client.status("returns")["cancelled"] == 2)
    assert sorted(run.id for run in client.runs(batch="returns", status="cancelled")) == ["r-0", "r-2"]

    page.goto("/runs?batch=returns&status=waiting")
    press(page, "Cancel…")
    press(page, "Cancel 2 runs")
    expect(page.get_by_role("status")).to_have_text("Cancelled 2 runs.")
    comes_to_show(page, page.locator(".selection"), "No run matches")
    until(lambda: client.status("returns")["cancelled"] == 4)  # they stop waiting before a worker ends them

    page.goto("/confirm/retry?agent=support")  # with the three that failed in monday-mail
    expect(page.get_by_role("heading")).to_have_text("Retry 7 runs?")

    page.goto("/batches/returns")
    for action, done in (("Retry", "Retried"), ("Pause", "Paused"), ("Resume", "Resumed")):
        follow(page, f"{action}…")
        press(page, f"{action} 4 runs")
        expect(page.get_by_role("status")).to_have_text(f"{done} 4 runs.")
    for call in until(all_asking):
        client.approve(call.id)
    until(lambda: client.status("returns")["succeeded"] == 4)
    comes_to_show(page, page.locator(".figures"), "4 of 4 jobs")

    with page.expect_download() as download:
        follow(page, "CSV")
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [(row["id"], row["status"]) for row in csv.DictReader(file)] == [
            (row["id"], "succeeded") for row in rows
        ]


def test_a_run_shows_its_steps_and_the_transcript_as_the_model_saw_it(shop, visit):
    run = shop.runs.masked
    page = visit(f"/runs/{run.id}")
    model = "openai-chat/small"
    expect(page.locator("#steps .label")).to_have_text(["Queued", model, "lookup_order", model])
    page.locator("summary.model").first.click()
    expect(page.locator("#steps [open]")).to_contain_text(
        re.compile(rf"worker fleet-{shop.worker.pid}.*cost \$0")
    )
    expect(page.locator("#transcript mark")).to_contain_text("<EMAIL_")
    assert "ada@example.com" not in page.content()
    trace = page.locator("a[href^='/traces/']")
    assert re.fullmatch(r"/traces/[0-9a-f]{32}", trace.get_attribute("href"))


def test_a_call_that_children_answer_is_one_step_which_ends_with_their_answer(shop, visit):
    page = visit(f"/runs/{shop.rig.run('Where is order 1088?', agent='lead', tenant='acme').run_id}")
    model, children = "openai-chat/small", ["ticket", "sort: triage", "reply: support"]
    expect(page.locator("#steps .label")).to_have_text(["Queued", model, "studio_run", *children, model])
    expect(page.locator("details:has(summary.tool)")).to_contain_text("left with a neighbour")


def test_a_pipeline_says_that_its_child_waits_and_goes_on_live(shop, visit):
    run = asking(shop, "Please refund order 4001.", pipeline="ticket")
    page = visit(f"/runs/{run.id}")
    expect(page.locator("#steps .child .label")).to_have_text(["sort: triage", "reply: support"])
    inbox = page.get_by_role("link", name="Open the inbox").get_attribute("href")
    assert page.request.get(inbox).text().count('id="ask-') == 1
    page.locator("summary.child").last.click()
    expect(page.locator("#steps [open]")).to_contain_text("waiting_approval")

    [call] = (call for call in shop.rig.client.waiting() if call.run_id.startswith(run.id))
    shop.rig.client.approve(call.id)
    assert run.result(60).ok
    comes_to_show(page, page.locator("#output"), "Refunded 84.5")
    follow(page.locator("#steps [open]"), "Open this run")  # it has stayed open
    expect(page.locator("#steps")).to_contain_text("Decision on refund_order")


def test_markup_from_a_job_a_model_or_a_tool_stays_text(shop, visit):
    def is_only_text(part, times):
        assert part.inner_text().count(MARKUP) >= times
        assert page.locator("main :is(script, style, img, [href^=javascript])").count() == 0

    page = visit(f"/runs/{shop.runs.markup.id}")
    is_only_text(page.locator("#transcript"), 4)
    is_only_text(page.locator("#output"), 1)
    with page.expect_download() as download:
        follow(page, "report.html")
    assert download.value.path().read_text() == MARKUP

    run = asking(shop, f"Please refund 5001. {MARKUP}")
    page.goto("/inbox")
    refresh(page)
    is_only_text(card_of(page, run), 2)
    card_of(page, run).get_by_text("Change something first").click()
    expect(card_of(page, run).get_by_label("Reason")).to_have_value(MARKUP)
    run.cancel()


def test_an_approver_decides_each_kind_of_card_on_a_phone(shop, visit):
    def choose(run, button, notice):
        page.clock.fast_forward(1000)  # a tap just after a card has left is ignored
        press(card_of(page, run), button)
        expect(page.get_by_role("status")).to_contain_text(notice)
        expect(card_of(page, run)).to_have_count(0)
        return run.result(60)

    runs, less, denied = shop.runs, *(asking(shop, f"Please refund order {n}.") for n in (6001, 6002))
    routed = asking(shop, "A parcel", pipeline="route")
    page = visit("/inbox", "approver", PHONE)
    refund = card_of(page, runs.refund)
    expect(refund).to_contain_text(re.compile(r"\d+ min left.*Refund order.*cracked lid", re.S))
    expect(refund.locator("dt")).to_have_text(["Order", "AmountIn dollars", "Reason", "Notify customer"])
    expect(refund.locator("dd")).to_have_text(["1042", "84.5", "Arrived broken", "Yes"])
    expect(page.locator("#unknown h3")).to_have_text(["Ship replacement: did it happen?"])

    card_of(page, runs.question).get_by_label("Your answer").fill("Yes, for €3.")
    assert "Refunded 84.5" in choose(runs.refund, "Approve", "Approved.").output
    assert [step.data["by"] for step in runs.refund.steps() if step.type == "decided"] == ["refunds-desk"]
    assert (
        "Yes, for €3." in choose(runs.question, "Send answer", "sent").output
    )  # typed before the page changed

    card_of(page, less).get_by_text("Change something first").click()
    card_of(page, less).get_by_label("Amount").fill("20")
    assert "Refunded 20" in choose(less, "Approve with these changes", "with your changes").output
    [decided] = (step.data for step in less.steps() if step.type == "decided")
    assert (decided["arguments"]["amount"], decided["arguments"]["reason"]) == (20, UNTYPABLE)
    card_of(page, routed).get_by_role("radio", name="Courier").check()
    assert "Courier" in str(choose(routed, "Send answer", "sent").output)
    card_of(page, denied).get_by_role("textbox", name="Note").fill("It is out of warranty.")
    assert "out of warranty" in choose(denied, "Reject", "Rejected.").output
    card_of(page, runs.unknown).get_by_label("What happened").fill("Parcel 77 has left.")
    assert "Parcel 77" in choose(runs.unknown, "It happened", "Recorded as done").output


@pytest.mark.parametrize(
    ("text", "earlier", "button", "told"),
    [
        ("Please refund order 7001.", "reject", "Approve", "already rejected"),
        ("Please refund order 7002.", "approve", "Approve", "decided already, the same way"),
        ("Please replace order 7003.", "approve", "It happened", "already approved to run again"),
    ],
)
def test_a_card_that_someone_else_has_decided_says_so(shop, visit, faults, text, earlier, button, told):
    run = asking(shop, text)
    page = visit(f"/inbox?run={run.id}", "approver")
    page.route(page.url, lambda route: None)  # no refresh is answered, so the card stays
    [call] = (call for call in shop.rig.client.waiting() if call.run_id == run.id)
    getattr(shop.rig.client, earlier)(call.id)
    page.clock.fast_forward(1000)
    press(page, button)
    expect(page.get_by_role("status")).to_contain_text(told)
    assert "the same way" in told or "409" in faults.pop()
    until(lambda: any(step.type == "decided" for step in run.steps()))
    [decided] = (step.data for step in run.steps() if step.type == "decided")
    assert (decided["approved"], decided.get("result")) == (earlier == "approve", None)
    run.cancel()
    page.unroute_all()


def test_an_agents_versions_are_diffed_and_two_batches_compared(visit):
    page = visit("/agents", "viewer")
    expect(page.locator("#agent-triage-ticket h2")).to_have_text("triage agent, as part of ticket")
    expect(page.locator("#agent-triage tbody tr")).to_have_count(2)
    expect(page.locator("#agent-triage .change")).to_have_text(re.compile(r"\+\d+%"))
    follow(page.locator("#agent-triage"), "Diff")
    expect(page.locator(".added")).to_have_text([re.compile("Read all of it carefully first.")])

    page.goto("/batches/topics-1")
    follow(page, "Compare")
    page.get_by_label("Batch B").fill("topics-2")
    press(page, "Compare")
    expect(page.locator("#summary h2")).to_have_text("They agree on 75% of 8 rows")
    expect(page.locator("#differing .name")).to_have_text(["t-1000", "t-1004"])


def test_a_lost_worker_appears_by_itself_and_is_dismissed(shop, visit):
    page = visit("/workers")
    lost = shop.rig.worker(1, "--queue", "spare", env={"FLEET_LEASE_SECONDS": "1"})
    lost.kill()
    comes_to_show(page, page.locator("#problems"), f"process {lost.pid}")
    page.clock.fast_forward(1000)
    press(page, "Dismiss")
    expect(page.get_by_role("status")).to_contain_text("Dismissed worker")
    expect(page.locator(".problem")).to_have_count(0)
    expect(page.locator("tbody tr")).to_contain_text([f"process {shop.worker.pid}"])


def test_a_page_that_cannot_be_refreshed_says_so_until_it_can(visit, faults):
    page = visit("/batches")
    page.context.set_offline(True)
    page.clock.fast_forward(31_000)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    page.context.set_offline(False)
    refresh(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert all("ERR_INTERNET_DISCONNECTED" in fault for fault in faults)
    faults.clear()


def test_the_apis_reference_is_drawn_with_no_other_host(visit):
    expect(visit("/docs", role=None).locator("[data-path='/v1/runs']").first).to_be_visible()
