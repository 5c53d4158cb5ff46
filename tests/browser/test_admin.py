"""The admin screens, for an admin, a domain admin and a user."""

import pytest
import urllib3
from playwright.sync_api import expect

from jupyter_slots.core.invitations import Code
from jupyter_slots.core.signing import API_PREFIX
from jupyter_slots.core.site import Group
from jupyter_slots.core.site.file import SiteFile
from tests.core.site.test_class_lists import CANVAS
from tests.manager.harness import Bench
from tests.manager.sites import variables_for
from tests.waiting import wait_for

from .lab import button, lab_server
from .screens import Screens

pytestmark = pytest.mark.ci

MARKUP = "<img src=x onerror=alert(1)>"
SITE = {
    "settings": {
        "accounts": "range",
        "home": "/tmp/{user}",
        "time_zone": "UTC",
        "share_place": "/srv/shared",
    },
    "domains": {"north": {}},
    "groups": {"ice": {"domain": "north"}},
    "users": {
        "head": {"domain": "north", "role": "domain-admin"},
        "ann": {"domain": "north", "description": MARKUP},
        "outsider": {},
    },
}


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        bench.client.apply(SITE)
        bench.agent = bench.add_agent()
        bench.agent.obedient = False
        yield bench


@pytest.fixture
def server(request, bench, tmp_path):
    variables = variables_for(bench.client, bench.url, request.param)
    with lab_server(tmp_path / "work", variables) as server:
        yield server


@pytest.mark.parametrize("server", [None], indirect=True)
def test_an_admin_sets_up_a_class_and_sees_each_effect_first(bench, server, visit, tmp_path):
    lab = visit(server).go()
    cards = lab.page.locator(".jp-LauncherCard")
    own, stock = (cards.filter(has_text=name) for name in ("Manage the Site", "Text File"))
    expect(own).to_have_css("width", stock.evaluate("card => getComputedStyle(card).width"))
    screens = Screens(lab.page).open("Manage the Site")
    expect(screens.row("ann")).to_contain_text(MARKUP)

    screens.drop("grades.csv", "Name of student;Mark\nJo;9")
    screens.fill(Group="ml")
    screens.press("Preview")
    expect(screens.form.get_by_role("alert")).to_contain_text("grades.csv has no column user")
    screens.drop("canvas.csv", CANVAS)
    expect(screens.form).to_contain_text("canvas.csv")
    screens.expect_preview("Add users.jdoe groups: ml")
    assert "jdoe" not in bench.client.site().users
    lab.assert_accessible()
    lab.page.screenshot(path=tmp_path / "class.png")
    screens.apply()
    expect(screens.row("sroe")).to_contain_text("ml")

    screens.show("Policies")
    screens.press("Add a policy")
    screens.fill(Name="student", CPU="2", Memory="4", Time_limit="2h")
    screens.press("Preview")
    expect(screens.form.get_by_role("alert")).to_contain_text("Add a unit")
    screens.press("Edit: default")
    button(lab.dialog, "Cancel").click()
    screens.fill(Memory="4G")
    screens.expect_preview("time_limit: 2h")
    screens.fill(Time_limit="3h")
    expect(button(screens.form, "Apply")).to_be_disabled()
    lab.page.screenshot(path=tmp_path / "policy.png")
    screens.apply("time_limit: 3h")

    screens.show("Groups")
    screens.press("Set policy: ml")
    screens.fill(Policy="student")
    screens.apply("Changes the quota of 2 users: jdoe, sroe.")
    screens.press("Edit: ml")
    screens.fill(CPU="6")
    bench.client.put("ml", Group(description="by a colleague"))
    screens.apply("the quota that the 2 members of ml share")
    expect(screens.row("ml")).to_contain_text("CPU 6by a colleague")
    lab.page.screenshot(path=tmp_path / "groups.png")

    screens.show("Presets")
    screens.press("Add a preset")
    screens.fill(Name="lab", CPU="1", Memory="1G", ml=True)
    screens.apply("The built-in presets become the site's own")
    expect(screens.row("lab")).to_contain_text("CPU 1 · Memory 1 GiBml")
    lab.page.screenshot(path=tmp_path / "presets.png")

    screens.show("Bookings")
    screens.press("Add a booking")
    screens.fill(Name="week1", Group="ml", CPU="40", Memory="4G")
    screens.fill(Start="2090-01-03T14:00", End="2090-01-03T16:00", Weekly_until="2090-01-17")
    screens.press("Preview")
    expect(screens.form.get_by_role("alert")).to_contain_text("Book less")
    screens.fill(CPU="4")
    screens.apply("for ml from Tue 3 Jan 14:00 to 16:00 UTC, and weekly 2 more times")
    screens.press("Edit: week1")
    expect(screens.form.get_by_label("Start")).to_have_value("2090-01-03T14:00")
    screens.fill(Message="Lab")
    screens.expect_preview("Change bookings.week1 message")
    lab.page.screenshot(path=tmp_path / "bookings.png")
    screens.apply()

    screens.show("Users")
    screens.press("Raise quota: jdoe")
    screens.fill(Memory="8G")
    screens.expect_preview("jdoe may hold Memory 8 GiB until")
    assert not bench.client.raises()
    lab.page.screenshot(path=tmp_path / "raise.png")
    screens.apply()
    screens.show("Raises")
    screens.press("End now: jdoe")
    screens.apply("The quota of jdoe is CPU 2 · Memory 4 GiB again")
    expect(screens.row("jdoe")).to_have_count(0)

    screens.show("Audit log")
    expect(screens.row("add policy")).to_contain_text("on screen")
    lab.page.screenshot(path=tmp_path / "audit.png")
    screens.show("Settings")
    with lab.page.expect_download() as download:
        screens.press("Export the site")
    download.value.save_as(tmp_path / "site.toml")
    assert SiteFile(tmp_path / "site.toml").site == bench.client.site()
    assert "Removes the group 'ml'" in bench.client.apply(SITE, dry_run=True).undoes[0]
    lab.page.screenshot(path=tmp_path / "settings.png")
    lab.excuse("400 (Bad Request)")


@pytest.mark.slow
@pytest.mark.parametrize("server", ["head"], indirect=True)
def test_a_domain_admin_sees_and_changes_their_own_part(bench, server, visit, tmp_path):
    lab = visit(server).go()
    screens = Screens(lab.page).open("Manage the Site")
    expect(screens.root.get_by_role("row")).to_have_count(3)
    expect(screens.tabs).not_to_contain_text("Policies")
    screens.press("Edit: ann")
    screens.fill(ice=True, Active=False)
    screens.apply("active: (default) → false")
    expect(screens.row("ann")).to_contain_text("icedefaultdeactivated")
    screens.show("Audit log")
    expect(screens.row("change user")).to_contain_text("head, on screen")
    expect(screens.root).not_to_contain_text("outsider")


@pytest.mark.slow
@pytest.mark.parametrize("server", ["ann"], indirect=True)
def test_a_user_manages_their_keypairs_and_folders(bench, server, visit, tmp_path):
    lab = visit(server).go()
    answers = []
    lab.page.on("response", lambda each: "/slots/api/" in each.url and answers.append(each))
    screens = Screens(lab.page).open("Sharing and Keys")
    expect(screens.tabs).not_to_contain_text("Users")
    screens.press("Share a folder")
    screens.fill(Name="results", Users="haed", They_may_only_read=True)
    screens.press("Preview")
    expect(screens.form.get_by_role("alert")).to_contain_text("There is no user 'haed'")
    screens.fill(Users="head")
    screens.expect_preview("head can read the folder results")
    assert bench.client.call("GET", "/shares", dict, all=True)["items"] == []
    screens.apply()
    expect(screens.row("results")).to_contain_text("head (read only)/srv/shared/ann/results")
    lab.page.screenshot(path=tmp_path / "shares.png")

    for name in ("Bookings", "Raises", "Keypairs"):
        screens.show(name)
    screens.press("New keypair")
    screens.apply("an invitation for ann")
    code = Code.parse(screens.done.locator("code").inner_text().split()[-1])
    expect(screens.root).to_contain_text("Invited until")
    lab.assert_accessible()
    lab.page.screenshot(path=tmp_path / "keypairs.png")
    keypair = urllib3.request(
        "POST",
        f"{bench.url}{API_PREFIX}/invitations/redeem",
        headers={"Authorization": f"Bearer {code.secret}"},
    ).json()
    screens.press("Refresh")
    button(screens.row(keypair["access_key"]), "Deactivate: ann").click()
    screens.apply("stops working, at once and for good")
    expect(screens.row(keypair["access_key"])).to_contain_text("Deactivated")
    assert not any(keypair["secret_key"] in answer.text() for answer in answers)

    lab.command("slots:choose")
    lab.panel.get_by_label("ann/results").uncheck()
    lab.page.screenshot(path=tmp_path / "mounts.png")
    button(lab.panel, "New notebook").click()
    expect(lab.banner).to_contain_text("Starting")
    plan = wait_for(lambda: bench.agent.plans)[0]
    assert [mount.target for mount in plan.mounts] == ["/tmp/ann"]
    assert lab.saved_choice("Untitled.ipynb")["mounts"] == []
    lab.excuse("404 (Not Found)")
